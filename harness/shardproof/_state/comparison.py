"""What `compare` found out about one part: which rows differ, by how much and in what pattern."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardproof._state.dtypes import Array, as_floats, is_number, numpy_dtype, show_cells
from shardproof._state.state import Part
from shardproof._state.strings import key_in_words

EXAMPLES = 3
_SHOWN_COLUMNS = 4
_CACHED_CELLS = 1 << 17
_SIDES = ("the first", "the second")
_NARROWER = {"float64": ("float32", "bfloat16", "float16"), "float32": ("bfloat16", "float16")}


@dataclass
class Tally:
    """A count of rows, with the keys of the first ones."""

    most_keys: int | None = EXAMPLES  # None keeps them all.
    count: int = 0
    keys: list[int | str] = field(default_factory=list)

    def add(self, keys: Array) -> None:
        if len(keys):
            self.count += len(keys)
            room = None if self.most_keys is None else self.most_keys - len(self.keys)
            self.keys += _plain_keys(keys[:room])

    def __bool__(self) -> bool:
        return bool(self.count)

    def describe(self, what: str) -> str:
        return f"{self.count:,} {what}, such as {', '.join(map(repr, self.keys[:EXAMPLES]))}"

    def as_json(self) -> dict[str, Any]:
        return {"count": self.count, "keys": self.keys[:EXAMPLES]}


class Comparison:
    """The rows of an array have their numbers for keys."""

    def __init__(self, part: Part, most_keys: int | None = EXAMPLES) -> None:
        self.part = part
        self.mismatch: str | None = None  # How the two sides differ as a whole.
        self.is_plain = False  # Whether it is of a plain value, which has no rows.
        self.equal = 0
        self.changed, self.only_first, self.only_second = (Tally(most_keys) for _ in range(3))
        self.twice_in_first, self.twice_in_second = Tally(most_keys), Tally(most_keys)
        self.examples: list[dict[str, Any]] = []
        self.changes = Changes("bytes", 0)

    @property
    def differs(self) -> bool:
        tallies = self.changed, self.only_first, self.only_second, self.duplicates
        return bool(self.mismatch) or any(tallies)

    @property
    def has_paired_keys(self) -> bool:
        return bool(self.equal or self.changed or self.only_first or self.only_second)

    @property
    def duplicates(self) -> Tally:
        first, second = self.twice_in_first, self.twice_in_second
        return Tally(None, first.count + second.count, first.keys + second.keys)

    def add_examples(
        self, keys: Array, first: Array, second: Array, dtype: str, first_column: int = 0
    ) -> None:
        wanted = _plain_keys(keys[: EXAMPLES - len(self.examples)])
        for key, one, other in zip(wanted, first, second, strict=False):
            column = int(np.argmax(one != other))
            example: dict[str, Any] = {"key": key, "first_column": first_column + column}
            for side, row in ("first", one), ("second", other):
                numbers, bits = show_cells(row[column : column + _SHOWN_COLUMNS].tobytes(), dtype)
                example[side] = {"numbers": numbers, "bits": bits}
            self.examples.append(example)

    def as_json(self) -> dict[str, Any]:
        tallies = ("changed", "only_first", "only_second", "duplicates")
        return {
            "differs": self.differs,
            **self.part._asdict(),
            "plain": self.is_plain,
            "mismatch": self.mismatch,
            "equal": self.equal,
            **{name: getattr(self, name).as_json() for name in tallies},
            "examples": self.examples,
            "changed_values": self.changes.values,
            "largest_change": self.changes.largest,
            "sampled_rows": self.changes.sampled_rows,
            "patterns": self.changes.patterns(),
        }


class Changes:
    """Describes the changed cells of one part: by how much they changed, and in what pattern."""

    def __init__(self, dtype: str, columns: int) -> None:
        self.values = 0
        self.largest: float | None = None  # Of the differences between finite numbers.
        self.sampled_rows = 0  # If so many changed rows were looked at, and not all.
        self._dtype = dtype
        self._columns = columns
        self._low, self._high = columns, -1
        self._bits = 0
        self._zeros = set(_SIDES)
        self._rounded = {(side, each) for side in _SIDES for each in _NARROWER.get(dtype, ())}
        self._shards: dict[str, set[str]] = {side: set() for side in _SIDES}

    def add(self, first: Array, second: Array, first_column: int = 0) -> Array:
        """Takes the cells of some rows, of which at least one differs. Returns those that do."""
        unequal = first != second
        count = int(np.count_nonzero(unequal))
        places = np.flatnonzero(unequal.any(axis=1))
        columns = first_column + np.flatnonzero(unequal.any(axis=0))
        self._low, self._high = min(self._low, columns[0]), max(self._high, columns[-1])
        self.values += count
        # One row rules most patterns out, so that the changed cells need not all be picked out.
        self._keep_patterns(*(each[places[0]][unequal[places[0]]] for each in (first, second)))
        if self._zeros or self._rounded or count < unequal.size // 8:
            first, second = first[unequal], second[unequal]
            self._keep_patterns(first, second)
        self._add_largest(first.ravel(), second.ravel())
        return places

    def include(self, other: "Changes") -> None:
        """Takes over the changes in other rows of the same part."""
        self._bits += other._bits
        self.values += other.values
        self.largest = max(
            (x for x in (self.largest, other.largest) if x is not None), default=None
        )
        self._low, self._high = min(self._low, other._low), max(self._high, other._high)
        self._zeros &= other._zeros
        self._rounded &= other._rounded
        self.add_shards(*other._shards.values())

    def _keep_patterns(self, one: Array, other: Array) -> None:
        cells = dict(zip(_SIDES, (one, other), strict=True))
        if self.values == 1:
            self._bits = int(np.unpackbits(one.view("u1") ^ other.view("u1")).sum())
        self._zeros = {side for side in self._zeros if not cells[side].view("u1").any()}
        with np.errstate(all="ignore"):
            self._rounded = {x for x in self._rounded if self._is_rounded(cells, *x)}

    def _add_largest(self, one: Array, other: Array) -> None:
        if not is_number(self._dtype) or one.itemsize > 8:
            return
        for start in range(0, len(one), _CACHED_CELLS):
            pair = [each[start : start + _CACHED_CELLS] for each in (one, other)]
            with np.errstate(all="ignore"):
                gap = _largest_gap(pair, self._dtype)
            if gap is not None:
                self.largest = max(self.largest or 0.0, gap)

    def add_shards(self, first: set[str], second: set[str]) -> None:
        """Takes those in which the changed rows lie. A side that has only one shard gives none."""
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
        rounded = _rounded(exact, narrower).astype(exact.dtype)
        return bool(np.array_equal(rounded.view(other.dtype), cells[side]))


def _rounded(numbers: Array, dtype: str) -> Array:
    """It rounds to bfloat16 by itself, since ml_dtypes takes longer to import than a diff takes."""
    if dtype != "bfloat16":
        return numbers.astype(dtype)
    bits = numbers.astype("f4").view("u4")
    return np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16).view("f4")


def _largest_gap(pair: list[Array], dtype: str) -> float | None:
    """Returns None if no cell has changed from one finite number to another."""
    one, other = (as_floats(each, dtype) for each in pair)
    if one is not None and other is not None:
        gaps = one - other
        if 0 < (largest := float(np.maximum(gaps.max(), -gaps.min()))) < np.inf:
            return largest
    if one is None or other is None:
        one, other = (each.view(numpy_dtype(dtype)) for each in pair)
    changed = (each[pair[0] != pair[1]] for each in (one, other))
    gaps = np.abs(np.subtract(*(x.astype("c16" if "complex" in dtype else "f8") for x in changed)))
    return float(finite.max()) if (finite := gaps[np.isfinite(gaps)]).size else None


def _plain_keys(keys: Array) -> list[int | str]:
    return [key_in_words(key) if isinstance(key, bytes) else key for key in keys.tolist()]
