"""What a reader finds in a checkpoint of any format: its state, and what is wrong with it."""

import re
from ast import literal_eval
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from shardproof._core.threads import CORES
from shardproof._files.checksums import Checksum
from shardproof._files.files import parsing
from shardproof._files.left_out import NEVER_LOADED
from shardproof._files.regions import Region, StoredArray, as_bytes
from shardproof._files.roles import Roles
from shardproof._files.stores import StorePath
from shardproof._files.tables import StoredTable
from shardproof._state.arrays import Damaged, DenseArray
from shardproof._state.pickles import FoldedPairs
from shardproof._state.state import Contents, Part, State, Variable
from shardproof._state.trees import Tree

T = TypeVar("T")
NO_CHECKSUM = "whether the bits of {} are as they were saved: there is no checksum"


@dataclass(frozen=True)
class Assumptions:
    """What the user knows of TFRA's tables, by table name. The name None stands for all."""

    key_dtypes: dict[str | None, str] = field(default_factory=dict)
    dtypes: dict[str | None, str] = field(default_factory=dict)
    dims: dict[str | None, int] = field(default_factory=dict)
    # Of the key and value files, if they are not in the usual place.
    folder: StorePath | None = None


class Raw(NamedTuple):
    """A file, or a part of one, that can only be compared as bytes."""

    region: Region
    why: str
    is_graph: bool = False  # Whether its bytes may differ where its meaning does not.

    @property
    def is_binary(self) -> bool:
        """Tells whether it could hold weights. Text has no control characters but for spacing."""
        return bool(re.search(rb"[\0-\x08\x0e-\x1f]", self.region.head(4096)))


@dataclass
class Checkpoint:
    """Each file of a checkpoint is in `files`, and either is read or is in `left_out`."""

    chosen: str  # Which checkpoint was read, and why that one.
    tables: list[StoredTable] = field(default_factory=list)
    weights: dict[str, DenseArray] = field(default_factory=dict)
    values: dict[str, str] = field(default_factory=dict)  # Such as a learning rate, by its repr.
    folded: list[tuple[str, FoldedPairs]] = field(default_factory=list)  # See `unfold`.
    raw: dict[str, Raw] = field(default_factory=dict)
    checksums: list[Checksum] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    lacks: list[str] = field(default_factory=list)  # Problems for a resume, and not for an export.
    warnings: list[str] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)
    not_read: list[str] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=dict)  # The names that each rule covers.
    skipped: dict[str, str] = field(default_factory=dict)  # State that cannot be read, and why.
    files: set[StorePath] = field(default_factory=set)  # Those that its reader has accounted for.
    kind: str = ""  # Its format or layout. A side file, such as a configuration, has none.
    has_a_loader: bool = False  # Whether a known loader says which of its files are the weights.
    is_one_file: bool = False  # Whether the user named just that.
    reads_at_once: int = CORES  # As is best for its store.
    holders: set[str] = field(default_factory=set)  # The starts of names that are real nesting.
    ties: dict[str, str] = field(default_factory=dict)  # From a name to the weight it loads as.
    object_graph: bytes = b""  # Of TensorFlow: which Python object held which variable.
    _uses: Counter[str] = field(default_factory=Counter)

    def add(self, name: str, weight: DenseArray) -> None:
        self.weights[self._unused(name)] = weight

    def add_value(self, name: str, text: str) -> None:
        self.values[self._unused(name)] = text

    def add_raw(self, name: str, raw: Raw) -> None:
        self.raw[self._unused(name)] = raw

    def take_whole_file(self, name: str, file: "Checkpoint") -> None:
        """A file that is only bytes has no name for them, until its caller gives it this one."""
        if "" in file.raw:
            self.add_raw(name, file.raw.pop(""))

    def add_tree(self, name: str, root: Any, tree: Tree) -> None:
        """Adds all that one pickle or JSON file holds, with names that start with `name`."""
        for own, value, text, _, holder in tree.leaves(name, root):
            if text is not None:
                self.add_value(own or "value", text)
            elif isinstance(value, FoldedPairs):
                self.folded.append((own and f"{own}.", value))
            else:
                self.add(own or "value", value)
                self.holders.add(holder and f"{holder}.")

    def leave_out(self, rule: str, *paths: StorePath) -> None:
        """The rule is one of those in `left_out`."""
        if paths:
            self.left_out.setdefault(rule, []).extend(each.name for each in paths)
            self.files.update(paths)

    def leave_out_the_rest(self, used: Mapping[StorePath, int]) -> None:
        """Takes how many bytes of each data file its index refers to."""
        for path, size in used.items():
            if path.is_file() and (rest := path.status().size - size) > 0:
                self.left_out.setdefault(NEVER_LOADED, []).append(f"{rest:,} bytes of {path.name}")

    def include(self, other: "Checkpoint", prefix: str = "") -> None:
        """Takes over all that the other holds, with the prefix before each name."""
        self._take_over(self.weights, other.weights, prefix)
        self._take_over(self.values, other.values, prefix)
        self._take_over(self.raw, other.raw, prefix)
        self.folded += [(prefix + start, pairs) for start, pairs in other.folded]
        for table in other.tables:
            part = table.part._replace(name=prefix + table.part.name)
            self.tables.append(replace(table, part=part))
        self.skipped |= {prefix + name: why for name, why in other.skipped.items()}
        if not prefix:
            self.object_graph = self.object_graph or other.object_graph
        self.holders |= {prefix + holder for holder in other.holders}
        self.ties |= {prefix + name: prefix + to for name, to in other.ties.items()}
        self.checksums += other.checksums
        self.files |= other.files
        for rule, names in other.left_out.items():
            self.left_out.setdefault(rule, []).extend(prefix + name for name in names)
        where = f"in {prefix.rstrip('/')}: " if prefix else ""
        self.problems += [where + each for each in other.problems]
        self.lacks += [where + each for each in other.lacks]
        self.has_a_loader |= other.has_a_loader
        self.warnings += [where + each for each in other.warnings]
        self.assumed += other.assumed
        self.not_read += other.not_read

    def require_a_resume(self) -> None:
        """Makes a problem of whatever a resume would lack. Otherwise that is a warning."""
        self.problems += self.lacks
        self.lacks = []

    def unfold(self) -> None:
        """Puts the entries of very large dictionaries among the values, which takes time."""
        for start, pairs in self.folded:
            with parsing(self.chosen):
                self.add_entries(start, pairs.unfolded()[0].pairs)
        self.folded = []

    def add_entries(self, start: str, entries: list[tuple[object, object]]) -> None:
        """Takes plain keys and values, and names them as `Tree` would."""
        for key, value in entries:
            label = key if key and isinstance(key, str) else repr(key)
            self.add_value(start + label, repr(value))

    def value(self, name: str) -> Any:
        """Returns a number, a string or a list of those as it was saved, or else None."""
        try:
            return literal_eval(self.values.get(name, "None"))
        except (SyntaxError, ValueError):
            return None

    def has_below(self, start: str) -> bool:
        """Tells whether any name starts so, apart from any name of its file."""
        names = (name for each in (self.values, self.weights) for name in each)
        return any(name.startswith(start) or f"/{start}" in name for name in names)

    @contextmanager
    def noting_damage(self) -> Iterator[None]:
        """Damage ends the block and becomes a problem, so that the rest can still be read."""
        try:
            yield
        except Damaged as damage:
            self.problems.append(str(damage))

    @property
    def state(self) -> State:
        self.unfold()
        return self.state_of([*self.weights, *self.values, *self.raw])

    def state_of(self, names: list[str]) -> State:
        """It has all tables, and those of the names that the checkpoint has."""
        parts: dict[Part, Contents] = {table.part: table for table in self.tables}
        roles = Roles(self.weights, self.values)
        for name in names:
            if name in self.raw:
                parts[Part("other", name)] = Variable.of(as_bytes(self.raw[name].region))
            elif name in self.weights:
                parts[Part(roles.of(name), name)] = Variable.of(self.weights[name])
            elif name in self.values:
                parts[Part(roles.of(name), name)] = Variable.of(self.values[name])
        return State(parts)

    @property
    def size(self) -> int:
        arrays = self.weights.values()
        sizes = (x.region.size if isinstance(x, StoredArray) else x.size for x in arrays)
        return sum(x.size for x in self.tables) + sum(sizes)

    @property
    def unread_weights(self) -> list[str]:
        """Names the files of unknown format that outweigh its arrays, and so may be the model."""
        size = self.size if self.raw else 0
        names = () if self.has_a_loader and self.has_arrays else self.raw
        return [x for x in names if self.raw[x].region.size > size and self.raw[x].is_binary]

    @property
    def has_arrays(self) -> bool:
        return bool(self.tables or self.weights)

    @property
    def is_empty(self) -> bool:
        held = self.values or self.folded or self.raw
        return not (self.has_arrays or held or self.skipped or self.problems)

    def _take_over(self, own: dict[str, T], theirs: Mapping[str, T], prefix: str) -> None:
        named = {prefix + name: each for name, each in theirs.items()} if prefix else theirs
        if all(named.keys().isdisjoint(x.keys()) for x in (self.weights, self.values, self.raw)):
            own.update(named)
            return
        for name, each in named.items():
            own[self._unused(name)] = each

    def _unused(self, name: str) -> str:
        """Two things must never share a name, or a comparison would see only one of them."""
        unused = name
        while unused in self.weights or unused in self.values or unused in self.raw:
            self._uses[name] += 1
            unused = f"{name}#{self._uses[name] + 1}"
        return unused
