"""What a reader finds in a checkpoint of any format: its state, and what is wrong with it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from shardproof._files.checksums import Checksum
from shardproof._files.roles import roles_of
from shardproof._files.stores import StorePath
from shardproof._files.tables import StoredTable
from shardproof._state.arrays import Damaged, DenseArray
from shardproof._state.state import Contents, Part, State, Variable
from shardproof._state.trees import Tree

NO_CHECKSUM = "whether the bits of {} are as they were saved: there is no checksum"


@dataclass(frozen=True)
class Assumptions:
    """What the user knows of TFRA's tables, by table name. The name None stands for all."""

    key_dtypes: dict[str | None, str] = field(default_factory=dict)
    dtypes: dict[str | None, str] = field(default_factory=dict)
    dims: dict[str | None, int] = field(default_factory=dict)
    # Of the key and value files, if they are not in the usual place.
    folder: StorePath | None = None


@dataclass
class Checkpoint:
    chosen: str  # Which checkpoint was read, and why that one.
    tables: list[StoredTable] = field(default_factory=list)
    weights: dict[str, DenseArray] = field(default_factory=dict)
    values: dict[str, str] = field(default_factory=dict)  # Such as a learning rate, by its repr.
    checksums: list[Checksum] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)
    not_read: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # State that cannot be read, and why.
    files: set[StorePath] = field(default_factory=set)  # Those that its reader has accounted for.
    sources: dict[str, set[StorePath]] = field(default_factory=dict)  # By the start of the names.
    ties: dict[str, str] = field(default_factory=dict)  # From a name to the weight it loads as.
    object_graph: bytes = b""  # Of TensorFlow: which Python object held which variable.
    _uses: Counter[str] = field(default_factory=Counter)

    def add(self, weight: DenseArray) -> None:
        name = self._unused(weight.name)
        self.weights[name] = replace(weight, name=name)

    def add_value(self, name: str, text: str) -> None:
        self.values[self._unused(name)] = text

    def add_tree(self, name: str, root: Any, tree: Tree) -> None:
        """Adds all that one pickle or JSON file holds, with names that start with `name`."""
        for leaf in tree.leaves(name, root):
            if leaf.text is None:
                self.add(replace(leaf.value, name=leaf.name or "value"))
            else:
                self.add_value(leaf.name or "value", leaf.text)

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
        self.checksums += other.checksums
        self.files |= other.files
        where = f"in {prefix.rstrip('/')}: " if prefix else ""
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
    def state(self) -> State:
        parts: dict[Part, Contents] = {table.part: table for table in self.tables}
        roles = roles_of(self.weights, self.values)
        variables: dict[str, DenseArray | str] = {**self.weights, **self.values}
        parts |= {Part(roles[name], name): Variable.of(x) for name, x in variables.items()}
        return State(parts)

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
