"""What an adapter needs. It imports only NumPy, and every rank has it. See docs/adapters.md."""

from shardproof._worker.adapter import Adapter, Refusal, Replica, Shard, TableShard
from shardproof._worker.arrays import (
    head_weights,
    initial_rows,
    replica,
    slopes,
    table_shard,
    widened,
    with_rows,
)
from shardproof._worker.blocks import whole_rows
from shardproof._worker.peers import Peers

__all__ = [
    "Adapter",
    "Peers",
    "Refusal",
    "Replica",
    "Shard",
    "TableShard",
    "head_weights",
    "initial_rows",
    "replica",
    "slopes",
    "table_shard",
    "whole_rows",
    "widened",
    "with_rows",
]
