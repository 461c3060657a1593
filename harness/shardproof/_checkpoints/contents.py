"""What a checkpoint holds, whatever its format."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardproof._state.snapshot import Part

Array = NDArray[Any]
CHUNK_BYTES = 16 << 20


@dataclass(frozen=True)
class Assumptions:
    """What the user knows of TFRA's tables, by table name. The name None stands for all."""

    key_dtypes: dict[str | None, str] = field(default_factory=dict)
    dtypes: dict[str | None, str] = field(default_factory=dict)
    dims: dict[str | None, int] = field(default_factory=dict)


@dataclass(frozen=True, order=True)
class Place:
    """Whose shard it is."""

    ranks: int
    devices: int
    rank: int
    device: int

    def __str__(self) -> str:
        device = f"device {self.device + 1} of {self.devices}"
        rank = f"rank {self.rank} of {self.ranks}"
        return rank if self.devices == 1 else device if self.ranks == 1 else f"{rank}, {device}"


@dataclass(frozen=True)
class Shard:
    place: Place
    keys: Path
    values: Path
    rows: int


@dataclass
class Table:
    """A table or slot whose rows are stored by key."""

    part: Part
    key_dtype: str
    dtype: str
    row_bytes: int  # 0 if no row shows it.
    shards: list[Shard]

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)


@dataclass
class Weight:
    """An array whose rows are stored in order."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    file: str
    read: Callable[[int, int], Array]  # Those rows, as bytes in two dimensions.
    row_bytes: int

    @property
    def rows(self) -> int:
        return self.shape[0] if self.shape else 1


@dataclass
class Checkpoint:
    chosen: str  # Which checkpoint was read, and why that one.
    tables: list[Table] = field(default_factory=list)
    weights: list[Weight] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)
    not_read: list[str] = field(default_factory=list)


def mapped(path: Path, rows: int, row_bytes: int, offset: int = 0) -> Array:
    """The file's bytes, read-only and loaded on demand."""
    if not rows * row_bytes:
        return np.zeros((rows, row_bytes), "u1")
    return np.asarray(np.memmap(path, "u1", "r", offset, (rows, row_bytes)))


def chunks(rows: int, row_bytes: int) -> list[tuple[int, int]]:
    step = max(1, CHUNK_BYTES // max(1, row_bytes))
    return [(start, min(rows, start + step)) for start in range(0, rows, step)]
