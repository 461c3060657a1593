"""Plays the long search from which an opening is chosen, and keeps what each case has shown."""

import itertools
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import get_args

from distilling.bargains import bargains, evenly
from distilling.situations import (
    SeenCase,
    can_show_a_fault,
    damage_name,
    needed,
    observe,
    promised,
    strike_name,
)
from distilling.trimming import trimmed
from shardproof._cases.case import Case
from shardproof._cases.steps import Damage, Fault, Harm, Interruption, Restore, Save, Start, Step
from shardproof._cases.strategies.drawing import draw_case
from shardproof._cases.strategies.novelty import Novelty, cost
from shardproof._cases.support import unsupported
from shardproof._check.losses import operations_by_rank
from shardproof._core import json_files
from shardproof._core.capabilities import Choices
from shardproof._core.threads import InOrder, in_threads
from shardproof._play.history import Interrupted
from shardproof._search.agenda import forecast_for
from shardproof._search.mix import OPENING_SHARE, Source, Stream, in_turns
from shardproof._search.outcome import Outcome, examine
from shardproof._search.shrinking.edits import edited, set_in_steps
from shardproof._search.steering import Steering
from shardproof._search.stored_opening import opening_cases
from shardproof._search.testbed import Testbed

_CANDIDATES = 16  # More than a run draws, since each case here may be played for years.
_PAST_THE_END = 10**9
_BASES_OF_FAULTS = 16
_DRAWS_FOR_A_LOADER = 200


class LongSearch:
    def __init__(self, testbed: Testbed, folder: Path) -> None:
        """It goes on from what `folder` holds."""
        self._testbed = testbed
        self._folder = folder
        self._steering = Steering(testbed.library_code)
        self._meets_known = forecast_for(testbed).meets_known
        self._log = folder / "seen.jsonl"
        folder.mkdir(parents=True, exist_ok=True)
        self._log.touch()
        earlier = map(SeenCase.model_validate_json, self._log.read_text().splitlines())
        self.seen = [each for each in earlier if not unsupported(each.case, testbed.capabilities)]

    def recall(self) -> None:
        """With no earlier search at hand, the present opening is the best start."""
        self._play(() if self.seen else [case for case, _ in opening_cases(self._testbed)])

    def draw(self, seconds: float) -> None:
        end, capabilities = time.monotonic() + seconds, self._testbed.capabilities
        cases = in_turns(self._streams(), lambda: True, lambda case: cost(case, capabilities))
        self._play(itertools.takewhile(lambda _: time.monotonic() < end, cases))

    def aim(self) -> None:
        """Chance is slow to bring each harm and fault to each kind of file, so this arranges it."""
        self._play(self._harms())
        self._play(self._faults())

    def bargain(self) -> None:
        """They are all drawn first, since that would slow the cases whose seconds are compared."""
        self._play([*self._loads(), *bargains(self._testbed, self.seen)])

    def trim(self) -> None:
        self._play(list(trimmed(self._testbed, self.seen)))

    def _streams(self) -> list[Stream]:
        testbed, streams = self._testbed, []
        for suite in filter(testbed.settings.is_timed, testbed.settings.suites.values()):
            novelty = Novelty(
                testbed.capabilities,
                meets_known=self._meets_known,
                weight_of=self._steering.weight_of,
            )
            novelty.count_as_tried(x.case for x in self.seen if x.case.suite == suite.name)
            seed = f"opening {len(self.seen)}"
            source = Source(space := testbed.space(suite), suite, seed, novelty, _CANDIDATES)
            dense = Source(evenly(space), suite, seed, novelty, _CANDIDATES)
            streams += [source.at_random(None), dense.at_random(None)]
            if suite is testbed.round_trips:
                streams.append(Stream(source.opening().cases, OPENING_SHARE, owed=0))
            if suite.opening == "save-paths":
                streams.append(source.opening_histories())
        return streams

    def _loads(self) -> Iterator[Case]:
        """Some loaders need so many choices together that no drawn case has got as far as them."""
        had = set[str]().union(*map(needed, self.seen))
        for name, loader in self._testbed.capabilities.loaders.items():
            if (wanted := f"loader {name}, as saved") not in had:
                yield from itertools.islice(self._promising(wanted, loader.when), 1)

    def _promising(self, situation: str, choices: Choices) -> Iterator[Case]:
        """Draws round trips of two ranks with these choices, and keeps those that promise it."""
        offers, suite = self._testbed.capabilities, self._testbed.round_trips
        assert suite
        options = {
            name: replace(x, weights=dict.fromkeys(choices[name], 1)) if name in choices else x
            for name, x in offers.options.items()
        }
        space = replace(self._testbed.space(suite), capabilities=replace(offers, options=options))
        for number in range(_DRAWS_FOR_A_LOADER):
            drawn = draw_case(suite.cases, space, f"{len(self.seen)} {number}")
            case = edited(drawn, set_in_steps("start", ranks=2))
            if not case or unsupported(case, offers):
                continue
            if situation in promised(case, offers, self._meets_known(case)):
                yield case

    def _harms(self) -> Iterator[Case]:
        """For each kind of file, a cheap case that has one does every harm to it."""
        assert self._testbed.capabilities.storage
        kinds = [*self._testbed.capabilities.storage.file_kinds, "other"]
        for kind, reshards in itertools.product(kinds, (False, True)):
            names = {damage_name(how, kind) for how in get_args(Harm)}
            having = (x for x in self.seen if not names.isdisjoint(needed(x)))
            if cheapest := min(having, key=lambda each: each.seconds, default=None):
                yield _with_every_harm(cheapest.case, kind, reshards)

    def _faults(self) -> list[Case]:
        """Each of some cheap cases has its first fault moved to a kind of file that it writes.

        They have several ranks, since a fault shows most where the others go on.
        """
        cases: dict[str, Case] = {}
        # A case that was cut down may end its save before the point of its fault, and still serve.
        struck = [x for x in self.seen if can_show_a_fault(x.case)]
        struck.sort(key=lambda each: (not any(x.is_exact for x in each.restores), each.seconds))
        by_way = {_way_to_save(each.case): each for each in reversed(struck)}
        bases = [*struck[:_BASES_OF_FAULTS], *by_way.values()]
        offers = list(in_threads(self._aimed_faults, [each.case for each in bases]))
        used = Counter[int]()
        for name in sorted({name for each in offers for name in each}):
            having = (at for at, each in enumerate(offers) if name in each)
            best = min(having, key=lambda at: bases[at].seconds * (1 + used[at]))
            used[best] += 1
            cases[name] = offers[best][name]
        return list(cases.values())

    def _aimed_faults(self, case: Case) -> dict[str, Case]:
        storage = self._testbed.capabilities.storage
        assert storage
        whole = self._examine(_with_fault(case, Interruption(fault="kill", point=_PAST_THE_END)))
        saves = whole.play.of(Interrupted) if whole.play else []
        # The last rank and the last operation win, since by then something has been written.
        return {
            strike_name(fault, storage.kind_of(operation)): _with_fault(
                case, Interruption(fault=fault, rank=rank, point=point)
            )
            for rank, operations in sorted(operations_by_rank(saves[0]).items() if saves else ())
            for point, operation in enumerate(operations, 1)
            for fault in get_args(Fault)
        }

    def _play(self, cases: Iterable[Case]) -> None:
        def planned() -> Iterator[Case]:
            for case in cases:
                self._steering.note_planned(case)
                yield case

        testbed = self._testbed
        assert testbed.library_code
        for outcome in InOrder(self._examine, testbed.jobs).results(planned()):
            case = outcome.case
            print(f"{case.suite}: {case.summary()}: {outcome}, {outcome.seconds:.1f} s", flush=True)
            self._steering.note_ended(case, outcome)
            if outcome.new or outcome.undecided:
                json_files.write(self._folder / f"failed-{case.digest()}.json", case)
            # Every run would play it, so its result must not be left to chance.
            elif outcome.play and not any(entry.race for entry, _ in outcome.known):
                self.seen.append(observe(outcome, testbed.library_code, testbed.capabilities))
                with self._log.open("a") as log:
                    print(self.seen[-1].model_dump_json(), file=log)

    def _examine(self, case: Case) -> Outcome:
        suite = self._testbed.settings.suites[case.suite]
        return examine(suite, case, self._testbed.cluster(suite, False), self._testbed.catalogue)


def _way_to_save(case: Case) -> tuple[object, ...]:
    return tuple(map(case.model.options.get, ("save_path", "store", "table_store_mode")))


def _with_every_harm(case: Case, kind: str, reshards: bool) -> Case:
    first = next(at for at, step in enumerate(case.steps) if isinstance(step, Damage))
    ranks = case.rank_counts[0]
    start, restore = Start(ranks=(2 if ranks != 2 else 3) if reshards else ranks), Restore()
    steps: list[Step] = case.steps[:first]
    for number, how in enumerate(get_args(Harm)):
        steps += [Damage(how=how, file=kind, number=number), start, restore]
    return case.model_copy(update={"steps": steps})


def _with_fault(case: Case, plan: Interruption) -> Case:
    steps = list(case.steps)
    at = next(at for at, step in enumerate(steps) if isinstance(step, Save) and step.interrupt)
    steps[at] = steps[at].model_copy(update={"interrupt": plan})
    return case.model_copy(update={"steps": steps})
