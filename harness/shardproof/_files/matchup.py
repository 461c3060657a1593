"""Pairs the parts of two checkpoints, which may differ in format and in sharding."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardproof._files import casting, settings
from shardproof._files.contents import Checkpoint
from shardproof._files.files import Workspace
from shardproof._files.large_dictionaries import compare_folded
from shardproof._files.regions import as_bytes
from shardproof._files.screening import Screening
from shardproof._files.tables import ShardPlace, StoredShard, StoredTable
from shardproof._state.arrays import Advance, DenseArray, chunks
from shardproof._state.compare import compare
from shardproof._state.comparison import Comparison
from shardproof._state.row_marks import RowMarks
from shardproof._state.state import KeyedRows, Part, State, Variable

_MOST_SETTINGS = 100_000  # So many values that differ are data, and no rule is tried on them.
_GRAPHS_DIFFER = (
    "the graphs differ as bytes, which two exports of one model may do too; --weights compares the "
    "variables alone"
)


@dataclass
class DiffOutcome:
    compared: list[Comparison]
    unlisted_equal: int
    unlisted_different: int
    unlisted_names: list[str]  # Of those that differ, as far as they have names.


class Matchup:
    """Pairs the parts of two checkpoints by their names. It reads none of their arrays."""

    def __init__(self, first: Checkpoint, second: Checkpoint, casts: bool = False) -> None:
        self.first, self.second, self.casts = first, second, casts
        for own, other in (first, second), (second, first):
            _add_tied(own, other)
        self._folded = compare_folded(first, second)
        self._arrays = {**first.weights, **second.weights, **first.raw, **second.raw}
        self.pairs = dict(self._array_pairs())
        self.screening = Screening(self.pairs)
        self.reads_at_once = max(first.reads_at_once, second.reads_at_once)

    def screen(self, advance: Advance) -> "Matchup":
        self.screening.run(advance, self.reads_at_once)
        return self

    def every_difference(self) -> list[Comparison]:
        """No rule leaves any out. This is for a caller that sees by itself what runs share."""
        self.screen(lambda _: None)
        with Workspace() as workspace:
            compared = compare(*self._states(self._unequal(), workspace))
        return [each for each in compared if each.differs]

    def compare(self, most: int, advance: Advance, marks: RowMarks | None = None) -> DiffOutcome:
        """It must have been screened. It lists every table, and up to `most` other differences.

        It lists what is equal too, if that is no more than `most`.
        """
        tables = {x.part.full_name for x in self.first.tables + self.second.tables}
        names = {**self._arrays, **self.first.values, **self.second.values}.keys()
        unequal = set(self._unequal())
        differing = self._not_left_out([x for x in names if x in unequal and x not in tables])
        equal = [name for name in names if name not in unequal and name not in tables]
        listed = equal if len(equal) <= most else []
        wanted = {*differing[:most], *listed, *tables}
        with Workspace() as workspace:
            one, other = self._states([name for name in names if name in wanted], workspace)
            compared = compare(one, other, advance=advance, marks=marks)
        unlisted = differing[most:]
        unlisted_equal = len(equal) - len(listed) + self._folded.equal
        return DiffOutcome(
            compared, unlisted_equal, len(unlisted) + self._folded.different, unlisted
        )

    def _array_pairs(self) -> Iterator[tuple[str, tuple[DenseArray, DenseArray]]]:
        theirs = self.second.weights
        for name, one in self.first.weights.items():
            if (other := theirs.get(name)) is None or one.shape != other.shape:
                continue
            if one.dtype == other.dtype and one.grid == other.grid:
                yield name, (one, other)
            elif self.casts and (dtype := casting.common_dtype(one.dtype, other.dtype)):
                yield name, (casting.cast_array(one, dtype), casting.cast_array(other, dtype))
        for name, raw in self.first.raw.items():
            if name in self.second.raw and raw.region.size == self.second.raw[name].region.size:
                yield name, (as_bytes(raw.region), as_bytes(self.second.raw[name].region))

    def _unequal(self) -> list[str]:
        ours, theirs = self.first.values, self.second.values
        names = [x for x in self._arrays if x not in self.pairs or x in self.screening.unequal]
        names += [name for name, text in ours.items() if theirs.get(name) != text]
        return names + [name for name in theirs if name not in ours]

    def _not_left_out(self, names: list[str]) -> list[str]:
        """Takes the names that differ, and notes those that a rule covers."""
        first, second, kept = self.first, self.second, []
        for name in names:
            is_a_weight = name in first.weights or name in second.weights
            if is_a_weight or len(names) > _MOST_SETTINGS:
                kept.append(name)
            elif rule := self._rule_for(name):
                first.left_out.setdefault(rule, []).append(name)
            elif all(name in side.raw and side.raw[name].is_graph for side in (first, second)):
                first.skipped[name] = _GRAPHS_DIFFER
            else:
                kept.append(name)
        return kept

    def _rule_for(self, name: str) -> str | None:
        first, second = self.first, self.second
        texts = first.values.get(name), second.values.get(name)
        is_on_one_side = not all(name in x.values or name in x.raw for x in (first, second))
        could_lack_it = is_on_one_side and first.kind != second.kind
        if could_lack_it and settings.belongs_to_the_format(name, texts[0] or texts[1]):
            return "what the other side's format does not have"
        is_raw = name in first.raw or name in second.raw
        return None if is_raw else settings.why_left_out(name, *texts)

    def _states(self, names: list[str], workspace: Workspace) -> tuple[State, State]:
        states = self.first.state_of(names), self.second.state_of(names)
        one = _aligned(states[0], states[1], workspace)
        other = _with_roles_of(one, _aligned(states[1], states[0], workspace))
        for part in one.parts.keys() & other.parts.keys():
            ours, theirs = one.parts[part], other.parts[part]
            if isinstance(ours, KeyedRows) and isinstance(theirs, KeyedRows):
                if self.casts and (dtype := casting.common_dtype(ours.dtype, theirs.dtype)):
                    one.parts[part], other.parts[part] = (
                        casting.cast_table(x, dtype) for x in (ours, theirs)
                    )
            elif pair := self.pairs.get(part.name):
                one.parts[part] = Variable.of(self.screening.remaining(part.name, pair[0]))
                other.parts[part] = Variable.of(pair[1])
        return one, other


def _add_tied(own: Checkpoint, other: Checkpoint) -> None:
    for name, to in own.ties.items():
        if name in other.weights and name not in own.weights and to in own.weights:
            own.add(name, own.weights[to])
            own.assumed.append(f"{name!r} loads as {to!r}, since the two are tied")


def _aligned(own: State, other: State, workspace: Workspace) -> State:
    """A weight that has the name of one of the other's tables is compared with that table."""
    tables = {x.full_name: x for x in other.parts if x.is_sharded and x not in own.parts}
    parts = {}
    for part, contents in own.parts.items():
        array = contents.value if isinstance(contents, Variable) else None
        if part.name in tables and isinstance(array, DenseArray):
            part, contents = tables[part.name], _with_keys(tables[part.name], array, workspace)
        parts[part] = contents
    return State(parts)


def _with_roles_of(other: State, own: State) -> State:
    """One format may show a variable's role and another not, so only its name pairs it."""
    theirs = {part.name: part for part in other.parts if not part.is_sharded}
    return State({k if k.is_sharded else theirs.get(k.name, k): v for k, v in own.parts.items()})


def _with_keys(part: Part, array: DenseArray, workspace: Workspace) -> KeyedRows:
    """The rows of an array have their numbers for keys."""
    keys = workspace.store(np.arange(*each, dtype="<i8") for each in chunks(array.rows, 8))
    shard = StoredShard(
        ShardPlace(1, 1, 0, 0), "int64", keys, workspace.region_of(array), array.rows
    )
    return StoredTable(
        array.dtype,
        part=part,
        in_files="",
        key_dtype="int64",
        shards=[shard],
        row_bytes=shard.row_bytes,
    )
