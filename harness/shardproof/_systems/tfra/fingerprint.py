"""The fingerprint of a live Keras model. It runs in users' jobs, and needs only NumPy."""

from __future__ import annotations

import hashlib
from typing import Any

from shardproof._live.old_fingerprints import row_digests
from shardproof._systems.own_models import keras_state
from shardproof._systems.tfra import live

_MISPLACED = "rows on the wrong rank"


def fingerprint_parts(model: Any, optimizer: Any) -> dict[str, str]:
    optimizer = getattr(model, "optimizer", None) if optimizer is None else optimizer
    hvd = live.running_horovod()
    own = _of_this_rank(model, optimizer, *((hvd.rank(), hvd.size()) if hvd else (0, 1)))
    ranks = hvd.allgather_object(own, name="shardproof_fingerprint") if hvd else [own]
    parts = {}
    for name in sorted({name for each in ranks for name in each}):
        values = [each.get(name) for each in ranks]
        if all(isinstance(value, list) for value in values):
            rows, digest = map(sum, zip(*values))
            parts[name] = f"{rows} rows, {digest % 2**64:016x}"
        else:
            # An empty text stands for a value that is rank 0's business alone.
            parts[name] = " or ".join(sorted({str(x) for x in values if x != ""}))
    return parts


def _of_this_rank(model: Any, optimizer: Any, rank: int, size: int) -> dict[str, Any]:
    """For each part, a count and a digest to add up over the ranks, or a text that they share."""
    parts: dict[str, Any] = {_MISPLACED: [0, 0]}
    for table in live.required_tables(model, optimizer):
        count = digest = 0
        for device, (keys, rows) in enumerate(live.shards_of(table)):
            count += len(keys)
            digest += int(row_digests(keys, rows).sum(dtype="u8"))
            parts[_MISPLACED][0] += len(live.misplaced(table, device, keys, rank, size))
        name = f"{'slot ' + table.slot + ' of ' if table.slot else ''}table {table.name}"
        whole = f"{count} rows, {digest % 2**64:016x}"
        parts[name] = [count, digest] if table.is_sharded else whole
    for role, name, variable in keras_state.dense_variables(model, optimizer):
        # Ranks may each keep their own moving averages, of which a checkpoint holds rank 0's.
        is_local = rank and role == "weight" and not variable.trainable
        value = hashlib.sha256(variable.numpy().tobytes()).hexdigest()[:16]
        parts[f"{role} {name}"] = "" if is_local else int(variable) if role == "counter" else value
    for name, number in keras_state.hyperparameters(optimizer).items():
        parts[f"hyperparameter {name}"] = f"{number:.9g}"
    return parts
