"""What an adapter needs. It imports only NumPy, and every rank has it. See docs/adapters.md."""

from shardproof._worker.adapter import Adapter, Refusal, Replica, Shard, TableShard
from shardproof._worker.arrays import replica, table_shard
from shardproof._worker.peers import Peers

__all__ = [
    "Adapter",
    "Peers",
    "Refusal",
    "Replica",
    "Shard",
    "TableShard",
    "replica",
    "table_shard",
]
