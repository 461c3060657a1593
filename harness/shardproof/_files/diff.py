"""Compares two checkpoints, which may differ in format and in sharding."""

from dataclasses import replace
from typing import Any

import numpy as np

from shardproof._files.checksums import failures
from shardproof._files.contents import Checkpoint
from shardproof._files.files import Workspace
from shardproof._files.inspection import describe
from shardproof._files.tables import ShardPlace, StoredShard
from shardproof._state.arrays import Advance, DenseArray, chunks
from shardproof._state.compare import compare
from shardproof._state.comparison import Comparison
from shardproof._state.state import KeyedRows, State, Variable


def diff(first: Checkpoint, second: Checkpoint, advance: Advance) -> dict[str, Any]:
    """Returns the result as JSON."""
    for checkpoint in first, second:
        checkpoint.problems += failures(checkpoint.checksums, advance)
    comparisons = compare_checkpoints(first, second, advance)
    verdicts = {
        "different": any(each.differs for each in comparisons),
        "problems": first.problems or second.problems,
        "incomplete": first.skipped or second.skipped or not comparisons,
        "equal": True,
    }
    return {
        "format": 1,
        "verdict": next(name for name, applies in verdicts.items() if applies),
        "first": describe(first),
        "second": describe(second),
        "compared": [each.as_json() for each in comparisons],
    }


def compare_checkpoints(
    first: Checkpoint, second: Checkpoint, advance: Advance
) -> list[Comparison]:
    for own, other in (first, second), (second, first):
        _add_tied(own, other)
    states = first.state, second.state
    with Workspace() as workspace:
        one = _aligned(states[0], states[1], workspace)
        another = _with_roles_of(one, _aligned(states[1], states[0], workspace))
        return compare(one, another, advance=advance)


def _add_tied(own: Checkpoint, other: Checkpoint) -> None:
    for name, to in own.ties.items():
        if name in other.weights and name not in own.weights and to in own.weights:
            own.add(replace(own.weights[to], name=name))
            own.assumed.append(f"{name!r} loads as {to!r}, since config.json ties them")


def _aligned(own: State, other: State, workspace: Workspace) -> State:
    """A weight that has the name of one of the other's tables is compared with that table."""
    tables = {x.full_name: x for x in other.parts if x.is_sharded and x not in own.parts}
    parts = {}
    for part, contents in own.parts.items():
        array = contents.value if isinstance(contents, Variable) else None
        if part.name in tables and isinstance(array, DenseArray):
            part, contents = tables[part.name], _with_keys(array, workspace)
        parts[part] = contents
    return State(parts)


def _with_roles_of(other: State, own: State) -> State:
    """One format may show a variable's role and another not, so only its name pairs it."""
    theirs = {part.name: part for part in other.parts if not part.is_sharded}
    return State({k if k.is_sharded else theirs.get(k.name, k): v for k, v in own.parts.items()})


def _with_keys(array: DenseArray, workspace: Workspace) -> KeyedRows:
    """The rows of an array have their numbers for keys."""
    keys = workspace.store(np.arange(*each, dtype="<i8") for each in chunks(array.rows, 8))
    place, rows = ShardPlace(1, 1, 0, 0), workspace.region_of(array)
    return KeyedRows(array.dtype, [StoredShard(place, "int64", keys, rows, array.rows)], "int64")
