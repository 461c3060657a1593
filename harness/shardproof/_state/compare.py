"""Compares snapshots: bytes, paired by key."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from shardproof._state.difference import Difference, Evidence, Kind, Location, RowExample
from shardproof._state.dtypes import float_info, is_float, numpy_dtype
from shardproof._state.picture import Picture
from shardproof._state.snapshot import Contents, Copy, Part, RowKey, Snapshot

_EXAMPLES = 3
_WRONG_RANKS = ("misplaced-rows", "missing-state")


def compare(
    expected: Snapshot, actual: Snapshot, setting: Location, may_be_absent: Collection[str] = ()
) -> Iterator[Difference]:
    """Every way in which `actual` differs. Parts in the roles `may_be_absent` need not exist."""
    for difference in _compare_parts(expected, actual, setting, may_be_absent):
        yield difference.shown_by(moment=actual.moments[0], expected=(expected.moments,))


def _compare_parts(
    expected: Snapshot, actual: Snapshot, setting: Location, may_be_absent: Collection[str]
) -> Iterator[Difference]:
    for part in {**expected.parts, **actual.parts}:
        wanted, found = expected.parts.get(part), actual.parts.get(part)
        if found is None:
            if part.role not in may_be_absent:
                problem = "it does not exist"
                yield Difference(kind="missing-state", setting=setting, part=part, problem=problem)
            continue
        pair = _Pair(part, wanted or Contents(found.dtype), found, setting)
        if pair.expected.dtype != found.dtype:
            problem = f"its dtype is {found.dtype}, but should be {pair.expected.dtype}"
            yield Difference(kind="changed-bits", setting=setting, part=part, problem=problem)
        elif part.is_sharded:
            yield from _compare_rows(pair)
            yield from _check_owners(pair, actual.parts.get(Part("table", part.name)))
        else:
            yield from _compare_replicas(pair, actual.ranks)


def compare_lookups(
    part: Part, stored: Contents, looked_up: Contents, setting: Location
) -> Iterator[Difference]:
    """Checks that the layer, on every rank, returns the rows that the table holds."""
    wrong = Contents(stored.dtype)
    for key, copies in stored.copies.items():
        for copy in looked_up.copies.get(key, []):
            if not reads_as(copies[0].value, copy.value, stored.dtype):
                wrong.add(key, copy)
    pair = _Pair(part, stored, Contents(stored.dtype, stored.copies | wrong.copies), setting)
    yield from pair.report("misplaced-rows", list(wrong.copies), "looked up as something else")


def compare_strays(state: Snapshot, setting: Location) -> Iterator[Difference]:
    """Checks that a live job holds each row where its table will look for it."""
    for part, contents in state.parts.items():
        keys = [key for key in contents.copies if (part, key) in state.strays]
        pair = _Pair(part, contents, contents, setting)
        yield from pair.report("misplaced-rows", keys, "where the table will not look for them")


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
            examples=[self._example(key) for key in keys[:_EXAMPLES]],
            picture=Picture.of(self.expected, self.actual, keys) if self.part.is_sharded else None,
            evidence=Evidence(dtype=self.actual.dtype, is_misplaced=kind in _WRONG_RANKS),
        )

    def _example(self, key: RowKey) -> RowExample:
        expected = next(iter(self.expected.copies.get(key, [])), None)
        actual = self.actual.copies.get(key, [])
        wrong_first = sorted(
            actual, key=lambda copy: bool(expected and copy.value == expected.value)
        )
        return RowExample.of(key, self.expected.dtype, expected, wrong_first[:2])


def _compare_rows(pair: _Pair) -> Iterator[Difference]:
    expected, actual = pair.expected.copies, pair.actual.copies
    # A key that had two owners may come back as either had it. Its owners are checked apart.
    changed = [key for key in expected if _values(actual.get(key, [])) - _values(expected[key])]
    yield from pair.report(
        "missing-rows", [key for key in expected if key not in actual], "missing"
    )
    yield from pair.report("extra-rows", [key for key in actual if key not in expected], "too many")
    yield from pair.report("changed-bits", changed, "changed")


def _check_owners(pair: _Pair, table: Contents | None) -> Iterator[Difference]:
    actual = pair.actual.copies
    shared = [key for key, copies in actual.items() if len(copies) > 1]
    yield from pair.report("misplaced-rows", shared, "held more than once")
    owners = table.copies if table else {}
    strays = [
        key
        for key, copies in actual.items()
        if len(copies) == len(owners.get(key, [])) == 1 and copies[0].rank != owners[key][0].rank
    ]
    yield from pair.report("misplaced-rows", strays, "on another rank than the table's row")


def _compare_replicas(pair: _Pair, ranks: int) -> Iterator[Difference]:
    expected, actual = pair.expected.copies.get(None), pair.actual.copies[None]
    if absent := sorted(set(range(ranks)) - {copy.rank for copy in actual}):
        yield from pair.report("missing-state", [None], f"it does not exist on ranks {absent}")
    if expected is None:
        yield from pair.report("extra-rows", [None], "it should not exist")
    elif _any_differs(expected, actual):
        yield from pair.report("changed-bits", [None], "its value changed")


def _values(copies: list[Copy]) -> set[bytes]:
    return {copy.value for copy in copies}


def _any_differs(expected: list[Copy], actual: list[Copy]) -> bool:
    return any(copy.value != expected[0].value for copy in actual)


def reads_as(stored: bytes, read: bytes, dtype: str) -> bool:
    """Whether `read` is `stored`, or `stored` added to zero.

    Layers assemble rows from several ranks by adding them to zeros, with or without a restore.
    That turns -0.0 and subnormals into zero and may rewrite a NaN, and changes nothing else.
    """
    if stored == read or len(stored) != len(read) or not is_float(dtype):
        return stored == read
    before, after = (np.frombuffer(each, numpy_dtype(dtype)) for each in (stored, read))
    bits = f"<u{before.itemsize}"
    with np.errstate(invalid="ignore"):
        flushed = (np.abs(before) < float_info(dtype).smallest_normal) & (after == 0)
        still_nan = np.isnan(before) & np.isnan(after)
    return bool(np.all((before.view(bits) == after.view(bits)) | flushed | still_nan))
