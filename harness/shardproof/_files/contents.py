"""What a checkpoint holds, whatever its format: keyed tables, arrays and plain values."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from shardproof._files.checksums import Checksum
from shardproof._files.files import CHUNK_BYTES, Array, Damaged, Region
from shardproof._files.weights import Weight
from shardproof._state.snapshot import Part

NO_CHECKSUM = "whether the bits of {} are as they were saved: there is no checksum"


@dataclass(frozen=True)
class Assumptions:
    """What the user knows of TFRA's tables, by table name. The name None stands for all."""

    key_dtypes: dict[str | None, str] = field(default_factory=dict)
    dtypes: dict[str | None, str] = field(default_factory=dict)
    dims: dict[str | None, int] = field(default_factory=dict)
    folder: Path | None = None  # Of the key and value files, if they are not in the usual place.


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
    keys: Region
    values: Region
    rows: int


@dataclass
class Table:
    """A table or slot whose rows are stored by key."""

    part: Part
    key_dtype: str
    dtype: str
    row_bytes: int  # 0 if no row shows it.
    shards: list[Shard]
    is_guessed: bool = False  # Whether the dtype of its rows is only an assumption.
    is_tfra: bool = True  # Otherwise it is a plain hash table of TensorFlow.

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @property
    def size(self) -> int:
        return self.rows * self.row_bytes


@dataclass
class Checkpoint:
    chosen: str  # Which checkpoint was read, and why that one.
    tables: list[Table] = field(default_factory=list)
    weights: dict[str, Weight] = field(default_factory=dict)
    values: dict[str, str] = field(default_factory=dict)  # Such as a learning rate, by its repr.
    checksums: list[Checksum] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)
    not_read: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # State that cannot be read, and why.
    files: set[Path] = field(default_factory=set)  # Those that its reader has accounted for.
    sources: dict[str, set[Path]] = field(default_factory=dict)  # By the start of the names.
    ties: dict[str, str] = field(default_factory=dict)  # From a name to the weight it loads as.
    object_graph: bytes = b""  # Of TensorFlow: which Python object held which variable.
    table_names: list[Any] = field(default_factory=list)  # Of TFRA, as its index gives them.
    _uses: Counter[str] = field(default_factory=Counter)

    def add(self, weight: Weight) -> None:
        name = self._unused(weight.name)
        self.weights[name] = replace(weight, name=name)

    def add_value(self, name: str, text: str) -> None:
        self.values[self._unused(name)] = text

    def include(self, other: "Checkpoint", prefix: str = "") -> None:
        """Takes over all that the other holds, with the prefix before each name."""
        for weight in other.weights.values():
            self.add(replace(weight, name=prefix + weight.name))
        for name, text in other.values.items():
            self.add_value(prefix + name, text)
        for table in other.tables:
            part = table.part._replace(name=prefix + table.part.name)
            self.tables.append(replace(table, part=part))
        self.skipped |= {prefix + name: why for name, why in other.skipped.items()}
        if not prefix:
            self.object_graph = self.object_graph or other.object_graph
        self.sources |= {prefix + start: paths for start, paths in other.sources.items()}
        self.ties |= {prefix + name: prefix + to for name, to in other.ties.items()}
        self.table_names += other.table_names
        self.checksums += other.checksums
        self.files |= other.files
        where = f"in {prefix.rstrip('/')}: " * bool(prefix)
        self.problems += [where + each for each in other.problems]
        self.warnings += [where + each for each in other.warnings]
        self.assumed += other.assumed
        self.not_read += other.not_read

    @contextmanager
    def noting_damage(self) -> Iterator[None]:
        """Damage ends the block and becomes a problem, so that the rest can still be read."""
        try:
            yield
        except Damaged as damage:
            self.problems.append(str(damage))

    @property
    def size(self) -> int:
        return sum(x.size for x in self.tables) + sum(x.size for x in self.weights.values())

    @property
    def checked_size(self) -> int:
        return sum(each.region.size for each in self.checksums)

    @property
    def is_empty(self) -> bool:
        return not (self.tables or self.weights or self.values or self.skipped or self.problems)

    def _unused(self, name: str) -> str:
        """Two things must never share a name, or a comparison would see only one of them."""
        unused = name
        while unused in self.weights or unused in self.values:
            self._uses[name] += 1
            unused = f"{name}#{self._uses[name] + 1}"
        return unused


def rows_of(region: Region, rows: int, start: int = 0, stop: int | None = None) -> Array:
    """Some rows of a region that holds so many, as bytes in two dimensions."""
    width, count = region.size // max(1, rows), (rows if stop is None else stop) - start
    return region.part(start * width, count * width).mapped().reshape(count, width)


def chunks(rows: int, row_bytes: int) -> list[tuple[int, int]]:
    step = max(1, CHUNK_BYTES // max(1, row_bytes))
    return [(start, min(rows, start + step)) for start in range(0, rows, step)]
