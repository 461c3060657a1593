"""Looks through a checkpoint's keys and rows for what would make a restore go wrong."""

from typing import Any

import numpy as np

from shardproof._core.words import first_few
from shardproof._files.checksums import failures
from shardproof._files.contents import Checkpoint
from shardproof._files.plausibility import Values, check_shapes
from shardproof._files.tables import RULE_WORDS, RULES, StoredTable, strays
from shardproof._state.arrays import Advance, DenseArray, chunks
from shardproof._state.buckets import Bucket, over_buckets, shared
from shardproof._state.comparison import Tally
from shardproof._state.dtypes import Array, cell_size, cell_type
from shardproof._state.strings import LONGEST_KEY, are_addresses


def inspect(
    checkpoint: Checkpoint, partition: str | None, fail_on_nonfinite: bool, advance: Advance
) -> dict[str, Any]:
    """Adds what it finds to `checkpoint`, and returns the result as JSON."""
    checkpoint.problems += failures(checkpoint.checksums, advance)
    misplaced = {rule: [Tally() for _ in checkpoint.tables] for rule in RULES}
    for number, table in enumerate(checkpoint.tables):
        tallies = {rule: each[number] for rule, each in misplaced.items()}
        _scan_table(table, tallies, checkpoint, advance).report(checkpoint, fail_on_nonfinite)
        _check_keys(table, checkpoint)
    for weight in checkpoint.weights.values():
        with checkpoint.noting_damage():
            _scan_weight(weight, advance).report(checkpoint, fail_on_nonfinite)
    _judge_places(misplaced, partition, checkpoint)
    check_shapes(checkpoint)
    has_read = checkpoint.tables or checkpoint.weights or checkpoint.values
    return {
        "format": 1,
        "verdict": "problems"
        if checkpoint.problems
        else "no-problems"
        if has_read
        else "incomplete",
        **describe(checkpoint),
        "tables": list(map(_listing, checkpoint.tables)),
        "weights": [
            {"name": x.name, "dtype": x.dtype, "shape": list(x.shape), "file": _files_of(x)}
            for _, x in sorted(checkpoint.weights.items())
        ],
        "values": list(checkpoint.values),
    }


def describe(checkpoint: Checkpoint) -> dict[str, Any]:
    names = ("problems", "warnings", "assumed", "not_read")
    notes = {name: list(dict.fromkeys(getattr(checkpoint, name))) for name in names}
    skipped = [f"{name}: {why}" for name, why in checkpoint.skipped.items()]
    return {"checkpoint": checkpoint.chosen, **notes, "skipped": skipped}


def _files_of(array: DenseArray) -> str:
    files = list(dict.fromkeys(piece.place for piece in array.pieces))
    return first_few(files, 2) or "no file"


def _listing(table: StoredTable) -> dict[str, Any]:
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
    table: StoredTable, misplaced: dict[str, Tally], checkpoint: Checkpoint, advance: Advance
) -> Values:
    values = Values(str(table.part), "", table.dtype, table.part.slot in ("v", "rms"))
    addresses = Tally()
    for shard in table.shards:
        place = shard.place
        for start, stop in chunks(shard.rows, max(24, table.row_bytes)):
            keys = shard.read_keys(start, stop)
            rows = shard.read_rows(start, stop)
            values.add(keys, rows.view(cell_type(cell_size(table.dtype))))
            if table.key_dtype == "string":
                addresses.add(keys[are_addresses(keys)])
            elif place.ranks * place.devices > 1:
                for rule, tally in misplaced.items():
                    tally.add(keys[strays(keys, place, rule)])
            advance(rows.nbytes)
    if addresses:
        checkpoint.problems.append(
            f"{table.part}: {addresses.count:,} keys longer than {LONGEST_KEY} bytes were saved "
            "as memory addresses, and are lost"
        )
    if table.key_dtype == "string" and len(table.shards) > 1 and not table.part.slot:
        checkpoint.not_read.append(f"whether the string keys of {table.part} are on the right rank")
        checkpoint.warnings.append(f"{table.part} has string keys, which TFRA cannot reshard")
    return values


def _scan_weight(weight: DenseArray, advance: Advance) -> Values:
    values = Values(f"weight {weight.name!r}", weight.name, weight.dtype)
    for box in weight.boxes():
        cells = weight.read(box)
        values.add(np.arange(len(cells)) + (box[0].start if box else 0), cells)
        advance(cells.nbytes)
    return values


def _check_keys(table: StoredTable, checkpoint: Checkpoint) -> None:
    """No key may come twice, and a slot should have no key that its table lacks."""
    owner = table.part._replace(role="table", slot=None)
    owners = [x for x in checkpoint.tables if table.part.slot and x.part == owner]
    repeated, orphans = Tally(), Tally()

    def faults(buckets: list[Bucket]) -> tuple[Array, Array]:
        own, of_owner = buckets[0], buckets[-1]
        return own.repeated, np.delete(own.keys, shared(own.keys, of_owner.keys)[0])

    for twice, unowned in over_buckets([table, *owners], faults):
        repeated.add(twice)
        orphans.add(unowned)
    if repeated:
        checkpoint.problems.append(f"{table.part}: {repeated.describe('duplicate keys')}")
    if orphans:
        checkpoint.warnings.append(f"{table.part}: {orphans.describe('keys that the table lacks')}")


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
