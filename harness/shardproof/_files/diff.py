"""Compares two checkpoints, which may differ in format and in sharding."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardproof._files import casting, settings
from shardproof._files.checksums import failures
from shardproof._files.contents import Checkpoint
from shardproof._files.files import Workspace
from shardproof._files.large_dictionaries import compare_folded
from shardproof._files.notes import MOST_IN_JSON, describe
from shardproof._files.regions import as_bytes
from shardproof._files.screening import Screening
from shardproof._files.tables import ShardPlace, StoredShard, StoredTable
from shardproof._state.arrays import Advance, DenseArray, chunks
from shardproof._state.compare import compare
from shardproof._state.comparison import Comparison
from shardproof._state.row_marks import RowMarks
from shardproof._state.state import KeyedRows, Part, State, Variable

_MOST_NAMED = 50
_MOST_SETTINGS = 100_000  # So many values that differ are data, and no rule is tried on them.


class Matchup:
    """Pairs the parts of two checkpoints by their names. It reads none of their arrays."""

    def __init__(self, first: Checkpoint, second: Checkpoint, casts: bool = False) -> None:
        self.first, self.second, self.casts = first, second, casts
        for own, other in (first, second), (second, first):
            _add_tied(own, other)
        self._folded = compare_folded(first, second)
        self.names = {**first.weights, **second.weights, **first.raw, **second.raw}.keys()
        self._left_out: set[str] = set()
        self.pairs = dict(self._array_pairs())
        self.screening = Screening(self.pairs)
        self.reads_at_once = max(first.reads_at_once, second.reads_at_once)

    def screen(self, advance: Advance) -> "Matchup":
        self.screening.run(advance, self.reads_at_once)
        return self

    def compare(
        self, most: int | None, advance: Advance, marks: RowMarks | None = None
    ) -> "DiffOutcome":
        """It must have been screened. It analyses up to `most` of the variables that differ."""
        first, second = self.first, self.second
        tables = {x.part.full_name for x in first.tables + second.tables}
        arrays = [x for x in self.names if x not in self.pairs or x in self.screening.unequal]
        differing = self._not_left_out([x for x in arrays if x not in tables], self._other_values())
        unequal = {*differing, *self._left_out, *tables}
        count = len(self.names) + len(first.values) + self._folded.equal
        outcome = DiffOutcome(
            [], self._folded.equal, differing[most:] if most else [], self._folded.different
        )
        if most and count - len(unequal) <= most:
            equal = [name for name in [*self.names, *first.values] if name not in unequal]
        else:
            equal = []
            held = sum(name in self.names or name in first.values for name in unequal)
            outcome.unlisted_equal = count - held
        wanted = {*differing[:most], *equal, *tables}
        names = [
            x for each in (self.names, first.values, second.values) for x in each if x in wanted
        ]
        with Workspace() as workspace:
            one, other = self._states(names, workspace)
            outcome.compared = compare(one, other, advance=advance, marks=marks)
        return outcome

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

    def _other_values(self) -> list[str]:
        ours, theirs = self.first.values, self.second.values
        changed = [name for name, text in ours.items() if theirs.get(name) != text]
        return changed + [name for name in theirs if name not in ours]

    def _not_left_out(self, arrays: list[str], values: list[str]) -> list[str]:
        """Takes the names that differ, and notes those that a rule covers."""
        first, second = self.first, self.second
        files = [name for name in arrays if name in first.raw or name in second.raw]
        for name in [*files, *values] if len(values) <= _MOST_SETTINGS else files:
            sides = [
                x for x in (first, second) if name in x.values or name in x.raw or name in x.weights
            ]
            texts = first.values.get(name), second.values.get(name)
            rule = None
            if all(name in each.values for each in sides):
                rule = settings.why_left_out(name, *texts)
            is_unmatched = (
                len(sides) == 1 and first.kind != second.kind and name not in sides[0].weights
            )
            if (
                not rule
                and is_unmatched
                and settings.belongs_to_the_format(name, texts[0] or texts[1])
            ):
                rule = "what the other side's format does not have"
            if rule:
                sides[0].left_out.setdefault(rule, []).append(name)
            elif len(sides) == 2 and all(name in x.raw and x.raw[name].is_graph for x in sides):
                first.skipped[name] = _GRAPHS_DIFFER
            else:
                continue
            self._left_out.add(name)
        return [name for name in dict.fromkeys([*arrays, *values]) if name not in self._left_out]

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


_GRAPHS_DIFFER = (
    "the graphs differ as bytes, which two exports of one model may do too; --weights compares the "
    "variables alone"
)


@dataclass
class DiffOutcome:
    compared: list[Comparison]
    unlisted_equal: int
    unlisted_different: list[str]
    unnamed_different: int


def diff(
    matchup: Matchup, advance: Advance, most: int = MOST_IN_JSON, marks: RowMarks | None = None
) -> dict[str, Any]:
    """Takes what has been screened, and returns the result as JSON."""
    first, second = matchup.first, matchup.second
    outcome = matchup.compare(most, advance, marks)
    for checkpoint in first, second:
        checkpoint.problems += failures(checkpoint.checksums, advance)
    differing = [each for each in outcome.compared if each.differs]
    verdicts = {
        "different": differing,
        "problems": first.problems or second.problems,
        "incomplete": first.skipped
        or second.skipped
        or not (outcome.compared or outcome.unlisted_equal),
        "equal": True,
    }
    raw = first.raw.keys() | second.raw.keys()
    return {
        "format": 1,
        "verdict": next(name for name, applies in verdicts.items() if applies),
        "first": describe(first),
        "second": describe(second),
        "compared": [x.as_json() | {"raw": x.part.name in raw} for x in outcome.compared],
        "unlisted": {
            "equal": outcome.unlisted_equal,
            "different": len(outcome.unlisted_different) + outcome.unnamed_different,
            "names": outcome.unlisted_different[:_MOST_NAMED],
        },
        "advice": advice(matchup) if differing else [],
    }


def advice(matchup: Matchup) -> list[str]:
    first, second, found = matchup.first, matchup.second, []
    if first.weights.keys() != second.weights.keys():
        from shardproof._files.model_weights import common_starts

        if (starts := common_starts(first, second)) and starts[0] != starts[1]:
            found.append(
                f"some names differ only by a prefix, {starts[0]!r} against {starts[1]!r}; "
                "--weights compares the model's weights under its own names"
            )
    have_equal_weights = matchup.pairs and matchup.screening.unequal.isdisjoint(first.weights)
    if not found and have_equal_weights and first.raw.keys() != second.raw.keys():
        found.append("--weights compares the model's weights alone, and --ignore leaves a file out")
    return found + _advice_on_dtypes(matchup)


def _advice_on_dtypes(matchup: Matchup) -> list[str]:
    ours, theirs = matchup.first.weights, matchup.second.weights
    unpaired = (
        x
        for x in ours
        if x in theirs and x not in matchup.pairs and ours[x].shape == theirs[x].shape
    )
    dtypes = {(ours[name].dtype, theirs[name].dtype) for name in unpaired}
    if any(casting.common_dtype(*each) for each in dtypes):
        return ["some dtypes differ; --cast accepts the narrower if it is the cast of the wider"]
    return []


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
