"""A snapshot is the state of a live job, gathered from all its ranks into memory."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shardproof._state.dtypes import Array, numpy_dtype
from shardproof._state.state import (
    ROLES,
    Contents,
    Copy,
    HeldShard,
    KeyedRows,
    Part,
    RowKey,
    State,
    Variable,
)
from shardproof._state.strings import unpack_strings

Rows = Set[tuple[Part, RowKey]]  # The key None stands for a whole part.


@dataclass(repr=False)
class Snapshot(State):
    """All state of a job at one moment: every rank's rows, slots, weights and counters."""

    ranks: int
    """How many ranks the job had."""
    moments: tuple[int, ...] = (0,)  # When it was taken, in the history. A mixture has two.
    strays: Rows = frozenset()  # Of a live job: rows where their table would not look for them.
    roles: Sequence[str] = ROLES  # Those that its reader listed, which were fewer in old releases.
    result: Any = field(default=None, compare=False)  # What a suite's body got it from.

    @classmethod
    def gather(cls, shards: Sequence[Mapping[str, Any]], moment: int = 0) -> "Snapshot":
        """Takes what each rank's adapter has exported."""
        dtypes: dict[Part, str] = {}
        held: dict[Part, list[Any]] = {}
        for rank, shard in enumerate(shards):
            for table in shard["tables"]:
                part = Part.of_table(table["table"], table["slot"])
                dtypes.setdefault(part, table["dtype"])
                held.setdefault(part, []).append(HeldShard.of(rank, table["keys"], table["rows"]))
            for replica in shard["replicas"]:
                part = Part(replica["role"], replica["name"])
                dtypes.setdefault(part, replica["dtype"])
                held.setdefault(part, []).append(Copy(rank, replica["value"]))
        parts: dict[Part, Contents] = {
            part: KeyedRows(dtypes[part], held[part])
            if part.is_sharded
            else Variable.of_copies(dtypes[part], held[part])
            for part in sorted(held, key=lambda part: ROLES.index(part.role))
        }
        return cls(parts, len(shards), (moment,))

    def with_strays(self, strays: Iterable[tuple[str, str | None, RowKey]]) -> "Snapshot":
        """Each is given by its table, slot and key."""
        return replace(
            self, strays={(Part.of_table(name, slot), key) for name, slot, key in strays}
        )

    def rows(self, table: str, slot: str | None = None) -> dict[RowKey, Array]:
        """The rows of a table, or of one of its slots, by key."""
        contents = self._contents(Part.of_table(table, slot))
        return {key: _array(copies[0], contents) for key, copies in contents.copies.items()}

    def variable(self, name: str) -> Array:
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
        """Returns the bytes of every copy of a row. There are none if no rank has the row."""
        copies = self.parts[part].copies.get(key, []) if part in self.parts else []
        return {copy.value for copy in copies}

    def counters(self) -> dict[Part, set[bytes]]:
        own = ((part, x) for part, x in self.parts.items() if part.role == "counter")
        return {part: {copy.value for copy in x.copies[None]} for part, x in own}

    def without(self, rows: Rows) -> "Snapshot":
        parts = dict(self.only(lambda part: (part, None) not in rows).parts)
        for part in {part for part, _ in rows if part.is_sharded} & parts.keys():
            kept = {key: x for key, x in parts[part].copies.items() if (part, key) not in rows}
            parts[part] = KeyedRows.of_copies(parts[part].dtype, kept)
        return replace(self, parts=parts, result=None)

    def only(self, is_kept: Callable[[Part], bool]) -> "Snapshot":
        return replace(self, parts={part: x for part, x in self.parts.items() if is_kept(part)})


def _array(copy: Copy, contents: Contents) -> Array:
    if contents.dtype == "string":
        return np.array(unpack_strings(copy.value), object)
    return np.frombuffer(copy.value, numpy_dtype(contents.dtype))
