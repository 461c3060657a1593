"""A job's state: its parts, each with a role, and what each rank or file holds of them.

A part is either rows that are found by their keys, or a variable that is one array or one plain
value. The bytes are read only when they are asked for, so a state may be far larger than memory.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Protocol, TypedDict, Union

import numpy as np

from shardproof._state.arrays import DenseArray
from shardproof._state.dtypes import Array

RowKey = Union[int, str, None]
# In the order in which differences are reported.
ROLES = (
    *("table", "slot", "weight", "dense-slot", "counter", "hyperparameter"),
    *("buffer", "scheduler", "scaler", "random-state", "batch", "value", "other"),
)
SLOT_ROLES = ("slot", "dense-slot")  # An optimizer may not have these until its first step.
_NOUNS = {"scheduler": "scheduler value", "scaler": "scaler value", "other": "state"}


class Part(NamedTuple):
    """A table, one of its slots, or a variable. Its source says which role it has."""

    role: str
    name: str
    slot: str | None = None

    @classmethod
    def of_table(cls, name: str, slot: str | None = None) -> Part:
        return cls("slot" if slot else "table", name, slot)

    @property
    def is_sharded(self) -> bool:
        return self.role in ("table", "slot")

    @property
    def full_name(self) -> str:
        return f"{self.name}/{self.slot}" if self.slot else self.name

    def __str__(self) -> str:
        if self.role == "slot":
            return f"slot {self.slot!r} of table {self.name!r}"
        noun = _NOUNS.get(self.role) or self.role.replace("-", " ")
        return f"{noun} {self.name!r}"


class Copy(NamedTuple):
    rank: int
    value: bytes


class Contents:
    """What the ranks hold of one part."""

    dtype: str

    @cached_property
    def copies(self) -> dict[RowKey, list[Copy]]:
        """Every copy of every row, in memory. A variable has the one key None.

        No comparison needs this. It serves to explain and to show the rows that were found wrong.
        """
        raise NotImplementedError

    def highest_rank(self, keys: Sequence[RowKey]) -> int | None:
        return max((copy.rank for key in keys for copy in self.copies.get(key, [])), default=None)

    def lowest_rank(self, keys: Sequence[RowKey]) -> int | None:
        return min((copy.rank for key in keys for copy in self.copies.get(key, [])), default=None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Contents) and (self.dtype, self.copies) == (
            other.dtype,
            other.copies,
        )


class RowShard(Protocol):
    """The rows of a table that one rank holds, or that lie in one pair of files."""

    @property
    def rank(self) -> int: ...

    @property
    def place(self) -> object:
        """Says in words where the shard is."""

    @property
    def rows(self) -> int: ...

    @property
    def row_bytes(self) -> int: ...

    def read_keys(self, start: int, stop: int) -> Array:
        """Returns integers, Python's strings, or the cells of `strings.key_cell`."""

    def read_rows(self, start: int, stop: int) -> Array:
        """Returns bytes in two dimensions."""


@dataclass(frozen=True)
class HeldShard:
    """A shard whose keys and rows are arrays."""

    rank: int
    keys: Array
    content: Array  # Bytes in two dimensions.

    @classmethod
    def of(cls, rank: int, keys: Sequence[RowKey], rows: bytes) -> HeldShard:
        array = np.array(keys) if keys else np.zeros(0, "i8")
        content = np.frombuffer(rows, "u1").reshape(len(keys), len(rows) // max(1, len(keys)))
        return cls(rank, array if array.dtype == "i8" else np.array(keys, object), content)

    @property
    def place(self) -> str:
        return f"rank {self.rank}"

    @property
    def rows(self) -> int:
        return len(self.keys)

    @property
    def row_bytes(self) -> int:
        return int(self.content.shape[1])

    def read_keys(self, start: int, stop: int) -> Array:
        return self.keys[start:stop]

    def read_rows(self, start: int, stop: int) -> Array:
        return self.content[start:stop]


@dataclass(eq=False)
class KeyedRows(Contents):
    """A table or a slot of one. Its rows may lie in any order, and a key may be held twice."""

    dtype: str
    shards: Sequence[RowShard]
    key_dtype: str | None = None  # None if the source does not say.
    is_guessed: bool = False  # Whether the dtype of its rows is only an assumption.
    is_in_files: ClassVar[bool] = False  # Whether its rows are slow to read in any order.

    @classmethod
    def of_ranks(cls, dtype: str, keys: Sequence[RowKey], answers: Sequence[bytes]) -> KeyedRows:
        """Takes each rank's rows for the same keys."""
        return cls(dtype, [HeldShard.of(rank, keys, rows) for rank, rows in enumerate(answers)])

    @classmethod
    def of_copies(cls, dtype: str, copies: Mapping[RowKey, list[Copy]]) -> KeyedRows:
        groups: dict[tuple[int, int], list[tuple[RowKey, bytes]]] = {}
        for key, own in copies.items():
            for rank, value in own:
                groups.setdefault((rank, len(value)), []).append((key, value))
        shards = [
            HeldShard.of(rank, [key for key, _ in rows], b"".join(value for _, value in rows))
            for (rank, _), rows in groups.items()
        ]
        table = cls(dtype, shards)
        table.copies = dict(copies)  # The keys keep their order.
        return table

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @property
    def size(self) -> int:
        return sum(shard.rows * shard.row_bytes for shard in self.shards)

    @cached_property
    def copies(self) -> dict[RowKey, list[Copy]]:
        copies: dict[RowKey, list[Copy]] = {}
        for shard in self.shards:
            rank, keys = shard.rank, shard.read_keys(0, shard.rows).tolist()
            rows = split_rows(shard.read_rows(0, shard.rows).tobytes(), shard.rows)
            for key, row in zip(keys, rows):
                copies.setdefault(key, []).append(Copy(rank, row))
        return copies


@dataclass(eq=False)
class Variable(Contents):
    """An array, or the text of a plain value, as each rank holds it. A checkpoint has one copy."""

    dtype: str
    by_rank: Sequence[tuple[int, DenseArray | str]]

    @classmethod
    def of(cls, value: DenseArray | str) -> Variable:
        return cls("text" if isinstance(value, str) else value.dtype, [(0, value)])

    @classmethod
    def of_copies(cls, dtype: str, copies: Sequence[Copy]) -> Variable:
        variable = cls(dtype, [(x.rank, DenseArray.flat(dtype, x.value)) for x in copies])
        variable.copies = {None: list(copies)}
        return variable

    @property
    def value(self) -> DenseArray | str:
        """The first rank's copy."""
        return self.by_rank[0][1]

    @cached_property
    def copies(self) -> dict[RowKey, list[Copy]]:
        held = (
            (rank, x.encode() if isinstance(x, str) else x.tobytes()) for rank, x in self.by_rank
        )
        return {None: [Copy(*each) for each in held]}


class Address(TypedDict, total=False):
    """Says how to find a part of a live job in a checkpoint."""

    group: str  # The parts of a group, such as the model's, lie together in a checkpoint.
    endings: list[str]  # What its name in a checkpoint may end with.
    paths: list[list[str]]  # In TensorFlow: the attributes that lead to it, or to its weight.
    slot: str  # In TensorFlow: which slot of that weight it is.
    only_by_paths: bool  # Only TensorFlow's checkpoints hold it, and not Keras's own files.
    in_files: str  # Of TFRA's tables: the name that their files have.


@dataclass(repr=False)
class State:
    """This is all that `compare` and the digest know of a live job or of a checkpoint."""

    parts: dict[Part, Contents]


def contents_of(part: Part, dtype: str, copies: Mapping[RowKey, list[Copy]]) -> Contents:
    """This is the inverse of `Contents.copies`."""
    if part.is_sharded:
        return KeyedRows.of_copies(dtype, copies)
    return Variable.of_copies(dtype, copies[None])


def split_rows(rows: bytes, count: int) -> list[bytes]:
    width = len(rows) // max(count, 1)
    return [rows[index * width : (index + 1) * width] for index in range(count)]
