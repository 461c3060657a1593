"""Compares two checkpoints by name, by key and by bytes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from shardproof._files.changes import Changes
from shardproof._files.checksums import Advance, failures
from shardproof._files.comparison import Comparison, unequal_rows
from shardproof._files.contents import Checkpoint, Place, Shard, Table, chunks
from shardproof._files.files import Array, Damaged, Workspace
from shardproof._files.inspection import describe
from shardproof._files.selection import full_name
from shardproof._files.table_diff import compare_tables
from shardproof._files.weights import Box, Weight
from shardproof._state.snapshot import Part

_SHOWN_CHARACTERS = 60


def diff(first: Checkpoint, second: Checkpoint, advance: Advance) -> dict[str, Any]:
    """The result as JSON."""
    for checkpoint in first, second:
        checkpoint.problems += failures(checkpoint.checksums, advance)
    comparisons = compare_all(first, second, advance)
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


def compare_all(first: Checkpoint, second: Checkpoint, advance: Advance) -> list[Comparison]:
    for own, other in (first, second), (second, first):
        _add_tied(own, other)
    ones, others = _by_part(first, second), _by_part(second, first)
    comparisons = []
    for part in {**ones, **others}:
        comparisons.append(result := Comparison(*part))
        compare(ones.get(part), others.get(part), result, advance)
    return comparisons


def compare(one: object, other: object, result: Comparison, advance: Advance) -> None:
    """Each is a table, a weight, the text of a plain value, or None."""
    try:
        _compare(one, other, result, advance)
    except Damaged as damage:
        result.mismatch = str(damage)


def _add_tied(own: Checkpoint, other: Checkpoint) -> None:
    for name, to in own.ties.items():
        if name in other.weights and name not in own.weights and to in own.weights:
            own.add(replace(own.weights[to], name=name))
            own.assumed.append(f"{name!r} loads as {to!r}, since config.json ties them")


def _by_part(own: Checkpoint, other: Checkpoint) -> dict[Part, Table | Weight | str]:
    """A weight that has the name of one of the other's tables is compared with that table."""
    tables = {table.part: table for table in own.tables}
    unmatched = {full_name(x.part): x.part for x in other.tables if x.part not in tables}
    weights = {unmatched.get(name, Part("weight", name)): x for name, x in own.weights.items()}
    return {**tables, **weights, **{Part("value", name): x for name, x in own.values.items()}}


def _compare(one: object, other: object, result: Comparison, advance: Advance) -> None:
    if isinstance(one, Weight) and isinstance(other, Weight):
        _compare_weights(one, other, result, advance)
    elif isinstance(one, Table | Weight) and isinstance(other, Table | Weight):
        with Workspace() as workspace:
            compare_tables(_as_table(one, workspace), _as_table(other, workspace), result, advance)
    elif isinstance(one, str) and isinstance(other, str):
        result.equal = int(one == other)
        if one != other:
            start = next((at for at, x in enumerate(one) if x != other[at : at + 1]), len(one))
            shown = [_shortened(each, start) for each in (one, other)]
            result.mismatch = f"the first has {shown[0]}, and the second {shown[1]}"
    else:
        result.mismatch = f"only the {'second' if one is None else 'first'} has it"


def _compare_weights(one: Weight, other: Weight, result: Comparison, advance: Advance) -> None:
    shapes = [f"{each.dtype} {list(each.shape)}" for each in (one, other)]
    if shapes[0] != shapes[1] or one.grid != other.grid:
        result.mismatch = f"the first is {shapes[0]}, and the second {shapes[1]}"
        return
    changes, last_changed = Changes(one.dtype, math.prod(one.grid[1:])), -1
    for box in one.boxes():
        first, second = one.read(box), other.read(box)
        advance(first.nbytes)
        if not len(places := unequal_rows(first, second)):
            continue
        start, *corner = [each.start for each in box] or [0]
        column = int(np.ravel_multi_index(corner, one.grid[1:])) if corner else 0
        changes.add(first[places], second[places], column)
        unequal = (first != second).reshape([each.stop - each.start for each in box])
        changes.add_shards(*(_pieces_hit(each, box, unequal) for each in (one, other)))
        new = places[start + places > last_changed]  # A very long row comes in several boxes.
        result.add_changed(start + new, first[new], second[new], one.dtype, column)
        last_changed = start + places[-1]
    result.equal = one.rows - result.changed.count
    result.describe_changes(changes)


def _pieces_hit(weight: Weight, box: Box, unequal: Array) -> set[str]:
    hit = set()
    for piece in weight.pieces if len({each.file for each in weight.pieces}) > 1 else ():
        ends = zip(piece.start, piece.stop, box, strict=True)
        if unequal[
            tuple(slice(max(0, a - x.start), max(0, b - x.start)) for a, b, x in ends)
        ].any():
            hit.add(f"the piece at {list(piece.start)} in {piece.file}")
    return hit


def _as_table(array: Table | Weight, workspace: Workspace) -> Table:
    """A weight's rows have their numbers for keys."""
    if isinstance(array, Table):
        return array
    keys = workspace.store(np.arange(*each, dtype="<i8") for each in chunks(array.rows, 8))
    shard = Shard(Place(1, 1, 0, 0), keys, array.in_one_region(workspace), array.rows)
    row_bytes = array.size // max(1, array.rows)
    return Table(Part("table", array.name), "int64", array.dtype, row_bytes, [shard])


def _shortened(text: str, difference: int) -> str:
    start = max(0, difference - 10) if len(text) > _SHOWN_CHARACTERS else 0
    is_cut = len(text) > start + _SHOWN_CHARACTERS
    return "..." * bool(start) + text[start : start + _SHOWN_CHARACTERS] + "..." * is_cut
