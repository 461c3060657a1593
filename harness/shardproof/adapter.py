"""What an adapter needs. It imports only NumPy, and every rank has it."""

from shardproof._rank.adapter import Adapter, Refusal, Replica, Shard, TableShard
from shardproof._rank.arrays import (
    head_weights,
    initial_rows,
    replica,
    slopes,
    table_shard,
    widened,
    with_rows,
)
from shardproof._rank.blocks import whole_rows
from shardproof._rank.peers import Peers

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
