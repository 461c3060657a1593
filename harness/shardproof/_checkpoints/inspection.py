"""Looks through a checkpoint's keys and rows for what would make a restore go wrong."""

from collections.abc import Callable
from typing import Any

import numpy as np

from shardproof._checkpoints.buckets import buckets
from shardproof._checkpoints.contents import Array, Checkpoint, Table, Weight, chunks, mapped
from shardproof._checkpoints.keys import (
    LONGEST_STRING,
    RULE_WORDS,
    RULES,
    are_addresses,
    read_keys,
    strays,
)
from shardproof._checkpoints.tally import Tally
from shardproof._state.dtypes import cell_size, is_float, numpy_dtype

Advance = Callable[[int], object]  # Told of each so many bytes of rows that have been read.


def inspect(
    checkpoint: Checkpoint, partition: str | None, fail_on_nonfinite: bool, advance: Advance
) -> dict[str, Any]:
    """Adds what it finds to `checkpoint`, and returns the result as JSON."""
    misplaced = {rule: [Tally() for _ in checkpoint.tables] for rule in RULES}
    nonfinite: dict[str, Tally] = {}
    for number, table in enumerate(checkpoint.tables):
        tallies = {rule: each[number] for rule, each in misplaced.items()}
        nonfinite[str(table.part)] = _scan_table(table, tallies, checkpoint, advance)
        _check_repeats(table, checkpoint)
    for weight in checkpoint.weights:
        nonfinite[f"weight {weight.name!r}"] = _scan_weight(weight, advance)
    _judge_places(misplaced, partition, checkpoint)
    notes = checkpoint.problems if fail_on_nonfinite else checkpoint.warnings
    notes += [
        f"{name}: {x.describe('rows hold NaN or infinity')}" for name, x in nonfinite.items() if x
    ]
    checkpoint.not_read.append("whether a row's bits are as they were saved: there is no checksum")
    return {
        "format": 1,
        "verdict": "problems" if checkpoint.problems else "no-problems",
        **describe(checkpoint),
        "tables": list(map(_listing, checkpoint.tables)),
        "weights": [
            {"name": x.name, "dtype": x.dtype, "shape": list(x.shape), "file": x.file}
            for x in checkpoint.weights
        ],
    }


def describe(checkpoint: Checkpoint) -> dict[str, Any]:
    notes = ("problems", "warnings", "assumed", "not_read")
    return {"checkpoint": checkpoint.chosen, **{name: getattr(checkpoint, name) for name in notes}}


def total_bytes(checkpoint: Checkpoint) -> int:
    arrays: list[Table | Weight] = [*checkpoint.tables, *checkpoint.weights]
    return sum(each.rows * each.row_bytes for each in arrays)


def _listing(table: Table) -> dict[str, Any]:
    return {
        "table": table.part.name,
        "slot": table.part.slot,
        "key_dtype": table.key_dtype,
        "dtype": table.dtype,
        "dim": table.row_bytes // cell_size(table.dtype) or None,
        "rows": table.rows,
        "shards": [
            {"rank": x.place.rank, "device": x.place.device, "rows": x.rows} for x in table.shards
        ],
    }


def _scan_table(
    table: Table, misplaced: dict[str, Tally], checkpoint: Checkpoint, advance: Advance
) -> Tally:
    nonfinite, addresses = Tally(), Tally()
    for shard in table.shards:
        place, rows = shard.place, mapped(shard.values, shard.rows, table.row_bytes)
        for start, stop in chunks(shard.rows, max(24, table.row_bytes)):
            keys = read_keys(shard, table.key_dtype, start, stop)
            nonfinite.add(keys[_nonfinite_rows(rows[start:stop], table.dtype)])
            if table.key_dtype == "string":
                addresses.add(keys[are_addresses(keys)])
            elif place.ranks * place.devices > 1:
                for rule, tally in misplaced.items():
                    tally.add(keys[strays(keys, place, rule)])
            advance((stop - start) * table.row_bytes)
    if addresses:
        checkpoint.problems.append(
            f"{table.part}: {addresses.count:,} keys longer than {LONGEST_STRING} bytes were saved "
            "as memory addresses, and are lost"
        )
    if table.key_dtype == "string" and len(table.shards) > 1 and not table.part.slot:
        checkpoint.not_read.append(f"whether the string keys of {table.part} are on the right rank")
        checkpoint.warnings.append(f"{table.part} has string keys, which TFRA cannot reshard")
    return nonfinite


def _scan_weight(weight: Weight, advance: Advance) -> Tally:
    nonfinite = Tally()
    for start, stop in chunks(weight.rows, weight.row_bytes) if weight.row_bytes else ():
        nonfinite.add(
            start + np.flatnonzero(_nonfinite_rows(weight.read(start, stop), weight.dtype))
        )
        advance((stop - start) * weight.row_bytes)
    return nonfinite


def _nonfinite_rows(rows: Array, dtype: str) -> Array:
    if not is_float(dtype):
        return np.zeros(len(rows), bool)
    with np.errstate(invalid="ignore"):
        return np.asarray(~np.isfinite(rows.view(numpy_dtype(dtype))).all(axis=1))


def _check_repeats(table: Table, checkpoint: Checkpoint) -> None:
    repeated = Tally()
    for (bucket,) in buckets([table]):
        repeated.add(bucket.repeated)
    if repeated:
        checkpoint.problems.append(f"{table.part}: {repeated.describe('duplicate keys')}")


def _judge_places(
    misplaced: dict[str, list[Tally]], partition: str | None, checkpoint: Checkpoint
) -> None:
    """One build wrote all the tables, so one rule must fit them all."""
    if partition == "none":
        checkpoint.not_read.append("whether keys are on the right rank (--partition none)")
        return
    places = (
        x.place for each in checkpoint.tables for x in each.shards if each.key_dtype != "string"
    )
    if not any(place.ranks * place.devices > 1 for place in places):
        return
    totals = {rule: sum(tally.count for tally in each) for rule, each in misplaced.items()}
    rule = partition or min(totals, key=totals.__getitem__)
    checkpoint.assumed.append(f"a key's rank is {RULE_WORDS[rule]} (--partition)")
    for table, tally in zip(checkpoint.tables, misplaced[rule], strict=True):
        if tally:
            what = f"keys are on the wrong rank by the rule {rule!r}"
            checkpoint.problems.append(f"{table.part}: {tally.describe(what)}")
    if not partition and not totals[rule] and any(totals.values()):
        checkpoint.warnings.append(
            f"only the rule {rule!r} fits: at the same rank count, another build of TensorFlow "
            "would look for some keys on the wrong rank (see --partition)"
        )
