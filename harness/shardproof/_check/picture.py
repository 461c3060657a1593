"""Which rows and columns of a part differ, and on which ranks, small enough to store."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

import numpy as np

from shardproof._core.json_files import ListOf, Record
from shardproof._state.dtypes import cell_size
from shardproof._state.state import Contents, RowKey

_WRONG_ROWS = 12
_RIGHT_ROWS = 4
_CELLS = 32


class PictureRow(Record):
    key: RowKey = None
    differs: bool
    saved_on: int | None = None
    found_on: ListOf[int]
    cells: str  # For each run of columns: "=" equal, "x" changed, "-" missing or "+" extra.


class RankCount(Record):
    rank: int
    rows: int
    differ: int


class Picture(Record):
    columns: int
    rows: ListOf[PictureRow]
    ranks: ListOf[RankCount]  # Those that hold the rows now, or that saved them if rows are lost.

    @classmethod
    def of(cls, expected: Contents, actual: Contents, wrong: Sequence[RowKey]) -> "Picture":
        copies, differing = expected.copies | actual.copies, set(wrong)
        size = cell_size(expected.dtype)
        columns = max(1, len(copies[wrong[0]][0].value) // size)
        rows = []
        right = islice((key for key in copies if key not in differing), _RIGHT_ROWS)
        for key in [*wrong[:_WRONG_ROWS], *right]:
            wanted, found = expected.copies.get(key, []), actual.copies.get(key, [])
            changed = np.zeros(columns, bool)
            for copy in found if wanted else []:
                changed |= _changed(wanted[0].value, copy.value, columns)
            marks = "=x" if wanted and found else "--" if wanted else "++"
            runs = np.array_split(changed, min(columns, _CELLS))
            rows.append(
                PictureRow(
                    key=key,
                    differs=key in differing,
                    saved_on=wanted[0].rank if wanted else None,
                    found_on=[copy.rank for copy in found],
                    cells="".join(marks[bool(run.any())] for run in runs),
                )
            )
        if differing.isdisjoint(actual.copies):
            # After a change of rank count, the rows that came back are on other ranks.
            copies = expected.copies
        held = Counter(copy.rank for each in copies.values() for copy in each)
        differ = Counter(copy.rank for key in wrong for copy in copies[key])
        ranks = [RankCount(rank=x, rows=held[x], differ=differ[x]) for x in sorted(held)]
        return cls(columns=columns, rows=rows, ranks=ranks)


def _changed(one: bytes, other: bytes, columns: int) -> np.ndarray:
    if len(one) != len(other) or not one or len(one) % columns:
        return np.full(columns, one != other)
    unequal = np.frombuffer(one, "u1") != np.frombuffer(other, "u1")
    return np.asarray(unequal.reshape(columns, -1).any(axis=1))
