"""Describes the changed rows of one table or weight: by how much, and in what pattern."""

import numpy as np

from shardproof._files.cells import as_floats, as_numbers
from shardproof._files.files import Array
from shardproof._state.dtypes import numpy_dtype

_SIDES = ("the first", "the second")
_NARROWER = {"float64": ("float32", "bfloat16", "float16"), "float32": ("bfloat16", "float16")}


class Changes:
    def __init__(self, dtype: str, columns: int) -> None:
        self.values = 0
        self.largest: float | None = None  # Of the differences between finite numbers.
        self._dtype = dtype
        self._columns = columns
        self._low, self._high = columns, -1
        self._bits = 0
        self._zeros = set(_SIDES)
        self._rounded = {(side, each) for side in _SIDES for each in _NARROWER.get(dtype, ())}
        self._shards: dict[str, set[str]] = {side: set() for side in _SIDES}

    def add(self, first: Array, second: Array, first_column: int = 0) -> None:
        """The cells of rows that differ."""
        unequal = first != second
        columns = first_column + np.flatnonzero(unequal.any(axis=0))
        self._low, self._high = min(self._low, columns[0]), max(self._high, columns[-1])
        cells = dict(zip(_SIDES, (first[unequal], second[unequal]), strict=True))
        one, other = cells.values()
        self.values += len(one)
        if self.values == 1:
            self._bits = int(np.unpackbits(one.view("u1") ^ other.view("u1")).sum())
        self._zeros = {side for side in self._zeros if not cells[side].view("u1").any()}
        with np.errstate(all="ignore"):
            self._rounded = {x for x in self._rounded if self._is_rounded(cells, *x)}
            numbers = [as_numbers(each, self._dtype) for each in (one, other)]
            if numbers[0] is not None and numbers[1] is not None and one.itemsize <= 8:
                wide = "c16" if numbers[0].dtype.kind == "c" else "f8"
                gaps = np.abs(numbers[0].astype(wide) - numbers[1].astype(wide))
                if (finite := gaps[np.isfinite(gaps)]).size:
                    self.largest = max(self.largest or 0.0, float(finite.max()))

    def add_shards(self, first: set[str], second: set[str]) -> None:
        """Those in which the changed rows lie. A side that has only one shard gives none."""
        for side, shards in zip(_SIDES, (first, second), strict=True):
            self._shards[side] |= shards

    def patterns(self) -> list[str]:
        if not self.values:
            return []
        if self.values == 1:
            found = ["one bit differs" if self._bits == 1 else "one value differs"]
        else:
            found = [f"the changed values are all zero in {side}" for side in sorted(self._zeros)]
            found += [f"{side} is the other rounded to {to}" for side, to in sorted(self._rounded)]
            if self._high - self._low + 1 < self._columns:
                found.append(f"only columns {self._low} to {self._high} differ")
        alone = {side: min(shards) for side, shards in self._shards.items() if len(shards) == 1}
        return found + [f"all changes lie in one shard of {k}: {v}" for k, v in alone.items()]

    def _is_rounded(self, cells: dict[str, Array], side: str, narrower: str) -> bool:
        (other,) = (each for name, each in cells.items() if name != side)
        exact = as_floats(other, self._dtype)
        assert exact is not None
        rounded = exact.astype(numpy_dtype(narrower)).astype(exact.dtype)
        return bool(np.array_equal(rounded.view(other.dtype), cells[side]))
