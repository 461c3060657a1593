"""Lists what a history lost, row by row, in terms that two builds of a library have in common.

A `Difference` sums up the wrong rows of a part, and the ledger matches it by its look. That is too
coarse to tell whether a change has made a known bug worse. Here each wrong copy of each row is a
loss of its own, with the step at which it showed and the bytes that it had. `regressions.py` then
compares the losses of two builds.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from shardproof._check.difference import Difference
from shardproof._check.restores import masked_differences
from shardproof._play.history import Began, Called, Harmed, Interrupted, PlayHistory
from shardproof._state.snapshot import Snapshot
from shardproof._state.state import Part, RowKey


class When(NamedTuple):
    """Names a step of a case. The moments of two histories cannot be compared, but this can."""

    play: int  # A check may play variants of the case, which differ in their number of steps.
    step: int


class Spot(NamedTuple):
    """Names something that can be lost: a copy of a row, a whole part, a call or a file."""

    when: When
    action: str
    part: Part | None
    key: RowKey
    copy: int  # The rank of a variable. The copies of a row are counted, since its rank may vary.


class WrongValue(NamedTuple):
    value: bytes | str | None  # What is there. None is a missing row, and text is no row at all.
    wanted: bytes | None
    difference: Difference


class Losses:
    """Holds the losses of one examination of a case, and what is needed to compare them."""

    def __init__(self, history: PlayHistory, differences: Sequence[Difference]) -> None:
        self._whens = list(_whens(history))
        self._methods = [getattr(event, "method", "") for event in history.events]
        self.reached = set(self._whens)
        self.states = self._states(history)
        self.jobs: Counter[When] = Counter()  # A step starts several if a job falls back.
        self.interruptions: dict[When, object] = {}
        self.damage: dict[When, object] = {}
        self._note_faults(history)
        masked = [x for play in history.plays[:1] for x in masked_differences(play)]
        self.by_spot: dict[Spot, WrongValue] = {}
        for difference in [*differences, *masked] if differences else ():
            for spot, loss in self._losses_of(difference):
                self.by_spot.setdefault(spot, loss)

    @cached_property
    def steps(self) -> set[When]:
        """Those at which anything was lost."""
        return {spot.when for spot in self.by_spot}

    @cached_property
    def failures(self) -> dict[When, str]:
        """Says, for each step at which a call did not return, how it ended."""
        failed = ((k, v) for k, v in self.by_spot.items() if v.difference.evidence.is_failure)
        return {spot.when: str(loss.value) for spot, loss in failed}

    def values_at(self, when: When) -> dict[Spot, object]:
        return {spot: loss.value for spot, loss in self.by_spot.items() if spot.when == when}

    def origins(self, value: object) -> set[tuple[When, Part, RowKey]]:
        """Says where the case's saves, and its live jobs, had these bytes."""
        return self._origins.get(value, set())

    @cached_property
    def _origins(self) -> dict[object, set[tuple[When, Part, RowKey]]]:
        origins = defaultdict[object, set[tuple[When, Part, RowKey]]](set)
        for when, state in self.states.items():
            for part, contents in state.parts.items():
                for key, copies in contents.copies.items():
                    origins[copies[0].value].add((when, part, key))
        return origins

    def _states(self, history: PlayHistory) -> dict[When, Snapshot]:
        """Returns what each save was given, and what a live job held before it rolled back."""
        found = [each.before for play in history.plays for each in play.saves]
        for restore in (each for play in history.plays for each in play.restores):
            found += [restore.saved_in_full or restore.saved, *restore.other_states]
        return {self._whens[each.moments[0]]: each for each in reversed(found)}

    def _note_faults(self, history: PlayHistory) -> None:
        for when, event in zip(self._whens, history.events, strict=True):
            if isinstance(event, Called) and event.method in ("restore", "load", "serve"):
                self.jobs[when] += 1
            elif isinstance(event, Interrupted):
                self.interruptions[when] = operations_by_rank(event)
            elif isinstance(event, Harmed):  # It follows the job in which `when` lies.
                has_offset = any(x.bit is not None or x.size for x in event.rewrites)
                self.damage[when] = event.rewrites, event.checksum if has_offset else None

    def _losses_of(self, difference: Difference) -> Iterator[tuple[Spot, WrongValue]]:
        when, copies = self._whens[difference.evidence.moment], Counter[RowKey]()
        # One step may list a row and look it up, and the row may be wrong in both.
        action = f"{difference.setting.step} {self._methods[difference.evidence.moment]}"
        for key, rank, value, wanted in _wrong_values(difference):
            is_variable = difference.part and not difference.part.is_sharded
            spot = Spot(when, action, difference.part, key, rank if is_variable else copies[key])
            copies[key] += 1
            yield spot, WrongValue(value, wanted, difference)


def without_random_parts(path: str) -> str:
    """The name of a temporary file may hold a time or a random number."""
    return re.sub(r"(?=[a-f]*[0-9])[0-9a-f]{6,}", "#", path)


def operations_by_rank(save: Interrupted) -> dict[int, list[str]]:
    """Returns the file operations that each rank did in a save that was stepped through."""
    by_rank = defaultdict[int, list[str]](list)
    for (rank, _), operation in zip(save.turns, save.operations, strict=False):
        by_rank[rank].append(without_random_parts(operation))
    return by_rank


def _whens(history: PlayHistory) -> Iterator[When]:
    when = When(0, 0)
    for event in history.events:
        if isinstance(event, Began):
            when = When(len(event.case.steps), 0)
        elif isinstance(event, Called | Interrupted):
            when = when._replace(step=event.step_number)
        yield when


def _wrong_values(
    difference: Difference,
) -> Iterator[tuple[RowKey, int, bytes | str | None, bytes | None]]:
    """Yields the key, the rank, what is there, and what should be."""
    expected, actual = difference.evidence.wanted, difference.evidence.found
    if difference.evidence.is_failure:
        # The same loss may be worded anew, or be noticed first by another rank.
        yield None, 0, difference.kind, None
    elif difference.kind == "leaked-files":
        yield from ((without_random_parts(x), 0, "left", None) for x in difference.leaked_files)
    elif expected is None or actual is None or difference.kind == "missing-state":
        yield difference.error or difference.problem, 0, difference.kind, None
    else:
        # A difference without keys is of its whole part, such as one of another dtype.
        for key in difference.keys or {**expected.copies, **actual.copies}:
            wanted = next((copy.value for copy in expected.copies.get(key, [])), None)
            found = sorted(actual.copies.get(key, []), key=lambda copy: copy.value)
            if not found:
                yield key, 0, None, wanted
            # If no copy has the wrong bytes, they are on the wrong ranks.
            for copy in [each for each in found if each.value != wanted] or found:
                yield key, copy.rank, copy.value, wanted
