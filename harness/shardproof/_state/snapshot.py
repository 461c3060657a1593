"""A snapshot: all state of a job, as bytes."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardproof._rank.adapter import Shard
from shardproof._rank.cells import unpack_strings
from shardproof._state.dtypes import numpy_dtype

RowKey = int | str | None

# In the order in which differences are reported.
ROLES = ("table", "slot", "weight", "dense-slot", "counter", "hyperparameter")
SLOT_ROLES = ("slot", "dense-slot")  # An optimizer may not have these until its first step.


class Part(NamedTuple):
    """A table, one of its slots, or a variable that every rank holds."""

    role: str
    name: str
    slot: str | None = None

    @property
    def is_sharded(self) -> bool:
        return self.role in ("table", "slot")

    def __str__(self) -> str:
        if self.role == "slot":
            return f"slot {self.slot!r} of table {self.name!r}"
        return f"{self.role.replace('-', ' ')} {self.name!r}"


Rows = Set[tuple[Part, RowKey]]  # The key None stands for a whole part.


class Copy(NamedTuple):
    rank: int
    value: bytes


@dataclass
class Contents:
    """Every copy of every row of a part. A variable that all ranks hold has the one key None."""

    dtype: str
    copies: dict[RowKey, list[Copy]] = field(default_factory=dict)

    @classmethod
    def of_ranks(cls, dtype: str, keys: Sequence[RowKey], answers: Sequence[bytes]) -> "Contents":
        """Each rank's rows for the same keys."""
        contents = cls(dtype)
        for rank, rows in enumerate(answers):
            for key, row in zip(keys, split_rows(rows, len(keys)), strict=True):
                contents.add(key, Copy(rank, row))
        return contents

    def add(self, key: RowKey, copy: Copy) -> None:
        self.copies.setdefault(key, []).append(copy)

    def highest_rank(self, keys: Sequence[RowKey]) -> int | None:
        return max((copy.rank for key in keys for copy in self.copies.get(key, [])), default=None)

    def lowest_rank(self, keys: Sequence[RowKey]) -> int | None:
        return min((copy.rank for key in keys for copy in self.copies.get(key, [])), default=None)


@dataclass(repr=False)
class Snapshot:
    """All state of a job at one moment: every rank's rows, slots, weights and counters."""

    ranks: int
    """How many ranks the job had."""
    parts: dict[Part, Contents]
    moments: tuple[int, ...] = (0,)  # When it was taken, by the journal. A mixture has two.
    strays: Rows = frozenset()  # Of a live job: rows where their table would not look for them.
    result: Any = field(default=None, compare=False)  # What a suite's body got it from.

    @classmethod
    def gather(cls, shards: Sequence[Shard], moment: int = 0) -> "Snapshot":
        parts: dict[Part, Contents] = {}
        for rank, shard in enumerate(shards):
            for table in shard["tables"]:
                part = Part("slot" if table["slot"] else "table", table["table"], table["slot"])
                contents = parts.setdefault(part, Contents(table["dtype"]))
                rows = split_rows(table["rows"], len(table["keys"]))
                for key, row in zip(table["keys"], rows, strict=True):
                    contents.add(key, Copy(rank, row))
            for replica in shard["replicas"]:
                part = Part(replica["role"], replica["name"])
                contents = parts.setdefault(part, Contents(replica["dtype"]))
                contents.add(None, Copy(rank, replica["value"]))
        in_order = sorted(parts, key=lambda part: ROLES.index(part.role))
        return cls(len(shards), {part: parts[part] for part in in_order}, (moment,))

    def with_strays(self, strays: Iterable[tuple[str, str | None, RowKey]]) -> "Snapshot":
        """Each is given by its table, slot and key."""
        rows = {(Part("slot" if slot else "table", name, slot), key) for name, slot, key in strays}
        return replace(self, strays=rows)

    def rows(self, table: str, slot: str | None = None) -> dict[RowKey, NDArray[Any]]:
        """The rows of a table, or of one of its slots, by key."""
        contents = self._contents(Part("slot" if slot else "table", table, slot))
        return {key: _array(copies[0], contents) for key, copies in contents.copies.items()}

    def variable(self, name: str) -> NDArray[Any]:
        """Rank 0's values of a dense weight, dense slot, counter or hyperparameter, in one row."""
        named = (part for part in self.parts if part.name == name and not part.is_sharded)
        contents = self._contents(next(named, Part("variable", name)))
        return _array(contents.copies[None][0], contents)

    def __repr__(self) -> str:
        return f"<a snapshot of {self.ranks} rank(s): {', '.join(map(str, self.parts))}>"

    def _contents(self, part: Part) -> Contents:
        if part not in self.parts:
            raise KeyError(f"there is no {part} in {self!r}")
        return self.parts[part]

    def values(self, part: Part, key: RowKey) -> set[bytes]:
        """Those of every copy of a row. It is empty if no rank has the row."""
        copies = self.parts[part].copies.get(key, []) if part in self.parts else []
        return {copy.value for copy in copies}

    def counters(self) -> dict[Part, set[bytes]]:
        own = ((part, x) for part, x in self.parts.items() if part.role == "counter")
        return {part: {copy.value for copy in x.copies[None]} for part, x in own}

    def without(self, rows: Rows) -> "Snapshot":
        parts = {
            part: Contents(x.dtype, {k: v for k, v in x.copies.items() if (part, k) not in rows})
            for part, x in self.parts.items()
            if (part, None) not in rows
        }
        return Snapshot(self.ranks, parts, self.moments, self.strays)


def _array(copy: Copy, contents: Contents) -> NDArray[Any]:
    if contents.dtype == "string":
        return np.array(unpack_strings(copy.value), object)
    return np.frombuffer(copy.value, numpy_dtype(contents.dtype))


def split_rows(rows: bytes, count: int) -> list[bytes]:
    width = len(rows) // max(count, 1)
    return [rows[index * width : (index + 1) * width] for index in range(count)]
