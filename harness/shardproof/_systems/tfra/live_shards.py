"""Lists all state of a live TFRA Keras model, in a user's own job."""

from __future__ import annotations

from typing import Any

import numpy as np

from shardproof._live.old_fingerprints import row_digests
from shardproof._rank.adapter import Shard
from shardproof._rank.arrays import replica
from shardproof._systems.own_models import keras_state
from shardproof._systems.tfra import live

Stray = tuple[str, Any, Any]  # The table, slot and key of a row that is in the wrong place.


def shards_of_all_ranks(model: Any, optimizer: Any) -> tuple[list[Shard], list[Stray]]:
    optimizer = getattr(model, "optimizer", None) if optimizer is None else optimizer
    hvd = live.running_horovod()
    own = _of_this_rank(model, optimizer, hvd)
    ranks = hvd.allgather_object(own, name="shardproof_snapshot") if hvd else [own]
    return [shard for shard, _ in ranks], [stray for _, strays in ranks for stray in strays]


def _of_this_rank(model: Any, optimizer: Any, hvd: Any) -> tuple[Shard, list[Stray]]:
    rank, size = (hvd.rank(), hvd.size()) if hvd else (0, 1)
    shard: Shard = {"tables": [], "replicas": []}
    strays: list[Stray] = []
    for table in live.required_tables(model, optimizer):
        from shardproof._systems.tfra import tables  # A plain Keras job need not have TFRA.

        digest = 0
        for device, (keys, rows) in enumerate(live.shards_of(table)):
            listed = tables.table_shard(table.name, table.slot, table.params, keys, rows)
            if table.is_sharded or rank == 0:
                shard["tables"].append(listed)
            wrong = np.isin(keys, live.misplaced(table, device, keys, rank, size))
            strays += [(table.name, table.slot, listed["keys"][at]) for at in np.flatnonzero(wrong)]
            digest += 0 if table.is_sharded else int(row_digests(keys, rows).sum(dtype="u8"))
        if not table.is_sharded:  # Every rank has all of it, and rank 0 has listed its rows.
            name = f"a digest of each rank's copy of {table.name} {table.slot or ''}".strip()
            shard["replicas"].append(replica(name, "weight", np.uint64(digest % 2**64)))
    for name, number in keras_state.hyperparameters(optimizer).items():
        shard["replicas"].append(replica(name, "hyperparameter", np.float32(number)))
    for role, name, variable in keras_state.dense_variables(model, optimizer):
        # Ranks may each keep their own moving averages, of which a checkpoint holds rank 0's.
        is_local = hvd and role == "weight" and not variable.trainable
        value = hvd.broadcast_object(variable.numpy()) if is_local else variable.numpy()
        shard["replicas"].append(replica(name, role, value))
    return shard, strays
