"""The cases that a run means to play, the most valuable first, and which it has not reached."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from shardproof._cases.case import Case
from shardproof._cases.strategies.novelty import Novelty, cost
from shardproof._cases.support import unsupported
from shardproof._config.suites import Suite
from shardproof._ledger.ledger import LedgerEntry
from shardproof._search.mix import OPENING_SHARE, Source, Stream, in_turns
from shardproof._search.run import Run

_LEDGER_SHARE = 5


@dataclass(eq=False)
class Planned:
    case: Case
    # Under these it is listed until it has been played. A random case has none.
    topic: str = ""
    name: str = ""
    plain: bool = False
    may_shrink: bool = True
    entry: LedgerEntry | None = None  # Whose case it is.
    # Of a case that comes from a file: whether shardproof had chosen it.
    was_drawn: bool = False


def fraction_of(run: Run, suites: Sequence[Suite]) -> float:
    """What these suites get of the time that is left to them and to those that come later."""
    timed = filter(run.settings.is_timed, run.settings.suites.values())
    later = [each for each in timed if each not in suites and each.name not in run.searched]
    own, rest = (
        sum(x.share + OPENING_SHARE * (x is _opener(run)) for x in each) for each in (suites, later)
    )
    return own / (own + rest) if own else 1


def _opener(run: Run) -> Suite | None:
    """The first suite plays a case for each small rank pair, and the others need not."""
    first = next(filter(run.settings.is_timed, run.settings.suites.values()), None)
    return first if first and first.opening == "rank-pairs" else None


def _source(run: Run, suite: Suite) -> Source:
    earlier = run.pairs.earlier
    novelty = Novelty(run.capabilities, earlier.held.get(suite.name), run.forecast.meets_known)
    run.pairs.watch(novelty.drawn)
    # With a coverage file, each run draws other candidates, even if it is given the same seed.
    seed = f"{run.settings.seed}+{earlier.runs}" if earlier.runs else run.settings.seed
    return Source(run.space(suite), suite, seed, novelty)


class Agenda:
    def __init__(self, run: Run, suites: Sequence[Suite]) -> None:
        self._run = run
        self._settings = run.settings
        self._suites = suites
        self._sources = {suite.name: _source(run, suite) for suite in suites}
        self._spares = {suite: source.spare() for suite, source in self._sources.items()}
        opener = _opener(run)
        self._opener = self._sources.get(opener.name) if opener else None
        self.ledger = self._ledger_cases()
        self.earlier = self._earlier_cases()

    def quick(self) -> tuple[list[Planned], list[Planned]]:
        """One case of each suite, and a few more for a run that has the time."""
        simplest = self._opener.simplest() if self._opener else []
        others = [x.at_random(1) for x in self._sources.values() if x is not self._opener]
        needed = [*simplest[:1], *(case for each in others for case in each.cases)]
        return list(map(Planned, needed)), list(map(Planned, simplest[1:]))

    def in_turns(self) -> Iterator[Planned]:
        """After a first opening case, every kind takes turns. The random ones do not end."""
        settings, suites = self._settings, self._run.suites
        opening = self._opening_cases()
        random = {name: x.at_random(settings.examples) for name, x in self._sources.items()}
        # A self-check has done the work of the first opening case.
        first = [] if self._run.case_count else opening[:1]
        # A suite that the user named must have a case, so those come next.
        for suite, stream in random.items():
            has_one = suites[suite].cases or any(x.case.suite == suite for x in first)
            if (settings.names_suites or settings.suites[suite].source) and not has_one:
                first += map(Planned, islice(stream.cases, 1))
                stream.owed = 0
        ledger = [] if settings.whole_ledger else self.ledger
        opening = [each for each in opening if each not in first]
        timed = filter(settings.is_timed, settings.suites.values())
        part = sum(x.share for x in self._suites) / max(1, sum(x.share for x in timed))
        streams = [_stream(opening, OPENING_SHARE), _stream(ledger, _LEDGER_SHARE * part)]
        for each in self._suites:
            if each.opening == "save-paths":
                streams.append(self._sources[each.name].opening_histories())
        if self._opener:
            streams.append(self._opener.with_many_ranks(settings.examples))
        by_case = {id(each.case): each for each in [*opening, *ledger]}
        yield from first
        for case in in_turns([*streams, *random.values()], lambda: settings.searches, self._cost):
            yield by_case.get(id(case)) or Planned(case)

    def spare(self, suite: str) -> list[Planned]:
        """The next of the suite's spare cases, unless it has none left."""
        return list(map(Planned, islice(self._spares.get(suite, ()), 1)))

    def tick_off(self, planned: Planned) -> None:
        if planned.topic:
            self._run.unreached[planned.topic].remove(planned.name)

    def _cost(self, case: Case) -> int:
        return cost(case, self._run.capabilities)

    def _list(self, planned: Planned) -> Planned:
        self._run.unreached[planned.topic].append(planned.name)
        return planned

    def _opening_cases(self) -> list[Planned]:
        if not self._opener:
            return []
        planned = [Planned(x, "opening cases", x.summary()) for x in self._opener.opening().cases]
        plain = self._opener.plain()
        planned.append(Planned(plain, "opening cases", f"{plain.summary()}, plain", plain=True))
        return list(map(self._list, planned))

    def _ledger_cases(self) -> list[Planned]:
        """The controls first, since they show that shardproof can see a failure."""
        run, planned = self._run, []
        for entry in {entry.id: entry for entry in run.ledger}.values():
            # An entry may serve several systems. Its case runs on each that has its choices.
            case = entry.case.model_copy(update={"system": self._settings.system.name})
            if case.suite not in self._sources or not self._belongs(case):
                continue
            # A race that corrupts memory can end in any way, which would be a false alarm.
            if entry.race and entry.severity == "crash":
                run.not_applicable.append(f"the case of {entry.id}, a race that can end in any way")
                continue
            if max(case.rank_counts) > run.max_ranks or unsupported(case, run.capabilities):
                run.not_applicable.append(f"the case of {entry.id}")
                continue
            topic = "the ledger's cases (--whole-ledger plays them all)"
            planned.append(
                Planned(case, topic, entry.id, may_shrink=False, entry=entry, was_drawn=True)
            )
        planned.sort(key=lambda x: (not (x.entry and x.entry.control), self._cost(x.case)))
        return list(map(self._list, planned))

    def _earlier_cases(self) -> list[Planned]:
        """Of --recheck. Those that the ledger has too are taken out of its list."""
        run, planned = self._run, []
        for finding in self._settings.recheck:
            if finding.suite not in self._sources:
                continue
            case = finding.case_data
            listed = [x for x in self.ledger if x.name == finding.id]
            self.ledger = [x for x in self.ledger if x not in listed]
            planned += listed
            if case and any(x.case.digest() == case.digest() for x in listed):
                continue
            if case and self._belongs(case) and not unsupported(case, run.capabilities):
                topic = "the earlier report's cases"
                own = Planned(case, topic, finding.id, may_shrink=False, was_drawn=finding.drawn)
                planned.append(self._list(own))
            else:
                run.not_applicable.append(f"the earlier case of {finding.id}")
        return planned

    def _belongs(self, case: Case) -> bool:
        return case.environments == self._run.environments(self._settings.suites[case.suite])


def _stream(planned: list[Planned], share: float) -> Stream:
    return Stream((each.case for each in planned), share, owed=len(planned))
