"""Turns the comparison of two snapshots into differences, as findings report them."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from shardproof._check.difference import Difference, Evidence, Kind, RowExample
from shardproof._check.picture import Picture
from shardproof._play.location import Location
from shardproof._state.compare import away_from_their_table, compare
from shardproof._state.comparison import Comparison, Tally
from shardproof._state.dtypes import reads_as
from shardproof._state.snapshot import Snapshot
from shardproof._state.state import Contents, KeyedRows, Part, RowKey, State

_EXAMPLES = 3
_WRONG_RANKS = ("misplaced-rows", "missing-state")


def differences_between(
    expected: Snapshot, actual: Snapshot, setting: Location, may_be_absent: Collection[str] = ()
) -> Iterator[Difference]:
    """Yields each way in which `actual` differs. It may lack parts in the roles `may_be_absent`."""
    # A table that should not exist is one that should have no rows.
    wanted = expected.parts | {
        part: KeyedRows(found.dtype, [])
        for part, found in actual.parts.items()
        if part.is_sharded and part not in expected.parts
    }
    results = {x.part: x for x in compare(State(wanted), actual, most_keys=None)}
    for part in (x for x in {**expected.parts, **actual.parts} if x.role in expected.roles):
        if part in actual.parts or part.role not in may_be_absent:
            for each in _of_part(results[part], wanted.get(part), actual, setting):
                yield each.shown_by(moment=actual.moments[0], expected=(expected.moments,))


def compare_lookups(
    part: Part, stored: Contents, looked_up: Contents, setting: Location
) -> Iterator[Difference]:
    """Checks that the layer, on every rank, returns the rows that the table holds."""
    wrong = {}
    for key, (own, *_) in stored.copies.items():
        read = looked_up.copies.get(key, [])
        if misread := [x for x in read if not reads_as(own.value, x.value, stored.dtype)]:
            wrong[key] = misread
    if wrong:
        pair = _Pair(
            part, stored, KeyedRows.of_copies(stored.dtype, stored.copies | wrong), setting
        )
        yield from pair.report("misplaced-rows", list(wrong), "looked up as something else")


def compare_strays(state: Snapshot, setting: Location) -> Iterator[Difference]:
    """Checks that a live job holds each row where its table will look for it."""
    for part, contents in state.parts.items():
        keys = [key for key in contents.copies if (part, key) in state.strays]
        pair = _Pair(part, contents, contents, setting)
        yield from pair.report("misplaced-rows", keys, "where the table will not look for them")


def examples_of(keys: Sequence[RowKey], expected: Contents, actual: Contents) -> list[RowExample]:
    examples = []
    for key in keys[:_EXAMPLES]:
        wanted = next(iter(expected.copies.get(key, [])), None)
        found = actual.copies.get(key, [])
        wrong_first = sorted(found, key=lambda copy: bool(wanted and copy.value == wanted.value))
        examples.append(RowExample.of(key, expected.dtype, wanted, wrong_first[:2]))
    return examples


class _Pair:
    def __init__(self, part: Part, expected: Contents, actual: Contents, setting: Location) -> None:
        self.part, self.expected, self.actual, self.setting = part, expected, actual, setting

    def report(self, kind: Kind, keys: Sequence[RowKey], problem: str) -> Iterator[Difference]:
        if not keys:
            return
        total = len(self.expected.copies)
        if self.part.is_sharded:
            out_of = f" of {total}" if len(keys) <= total and kind != "extra-rows" else ""
            problem = f"{len(keys)}{out_of} rows {problem}"
        yield Difference(
            kind=kind,
            setting=self.setting,
            part=self.part,
            problem=problem,
            count=len(keys),
            total=total,
            keys=list(keys),
            lowest_rank=self.expected.lowest_rank(keys),
            highest_rank=self.expected.highest_rank(keys),
            examples=examples_of(keys, self.expected, self.actual),
            picture=Picture.of(self.expected, self.actual, keys) if self.part.is_sharded else None,
            evidence=self._evidence(dtype=self.actual.dtype, is_misplaced=kind in _WRONG_RANKS),
        )

    def as_a_whole(self, problem: str) -> Difference:
        return Difference(
            kind="changed-bits",
            setting=self.setting,
            part=self.part,
            problem=problem,
            evidence=self._evidence(),
        )

    def _evidence(self, **more: Any) -> Evidence:
        return Evidence(wanted=self.expected, found=self.actual, **more)


def _of_part(
    result: Comparison, wanted: Contents | None, actual: Snapshot, setting: Location
) -> Iterator[Difference]:
    part, found = result.part, actual.parts.get(result.part)
    if found is None:
        yield Difference(
            kind="missing-state", setting=setting, part=part, problem="it does not exist"
        )
        return
    pair = _Pair(part, wanted or KeyedRows(found.dtype, []), found, setting)
    if pair.expected.dtype != found.dtype:
        yield pair.as_a_whole(f"its dtype is {found.dtype}, but should be {pair.expected.dtype}")
    elif not part.is_sharded:
        if absent := sorted(set(range(actual.ranks)) - {x.rank for x in found.copies[None]}):
            yield from pair.report("missing-state", [None], f"it does not exist on ranks {absent}")
        if wanted is None:
            yield from pair.report("extra-rows", [None], "it should not exist")
        elif result.differs:
            yield from pair.report("changed-bits", [None], "its value changed")
    elif result.mismatch and not result.has_paired_keys:
        yield pair.as_a_whole(result.mismatch)
    else:
        yield from _of_rows(result, pair, away_from_their_table(actual, part))


def _of_rows(result: Comparison, pair: _Pair, away: Tally) -> Iterator[Difference]:
    """A key that the expected state held twice is left out, since that was reported then."""
    faults: list[tuple[Kind, Tally, Contents, str]] = [
        ("missing-rows", result.only_first, pair.expected, "missing"),
        ("extra-rows", result.only_second, pair.actual, "too many"),
        ("changed-bits", result.changed, pair.expected, "changed"),
        ("misplaced-rows", result.twice_in_second, pair.actual, "held more than once"),
        ("misplaced-rows", away, pair.actual, "on another rank than the table's row"),
    ]
    for kind, tally, holder, problem in faults:
        if keys := set(tally.keys):
            yield from pair.report(kind, [key for key in holder.copies if key in keys], problem)
