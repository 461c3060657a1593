"""The sizes and raw ids of a table under managed collision, for the adapter and for scripts."""

from __future__ import annotations

from typing import Any

POLICIES = {
    "lfu": "LFU_EvictionPolicy",
    "lru": "LRU_EvictionPolicy",
    "distance-lfu": "DistanceLFU_EvictionPolicy",
}
_LARGEST_ID = 2**63 - 1  # It is the default input_hash_size, and marks a free row.
_SIZE_STEP = 12
_MOST_RANKS = 8


class RawIds:
    """Key k of a case stands for an odd raw id. Even ones pad the batches."""

    def __init__(self, options: dict[str, Any], tables: list[dict[str, Any]], ranks: int) -> None:
        self._options = options
        self._keys = {table["name"]: table["rows"] for table in tables}
        self._ranks = ranks
        self.eviction_interval = 1 if options["eviction"] == "each-step" else 3

    def size(self, table: str) -> int:
        """The same at every rank count. Each shard keeps its last row for ids that have none."""
        keys = self._keys[table]
        wanted = (
            _MOST_RANKS * (keys + _MOST_RANKS) if self._options["zch_size"] == "roomy" else keys
        )
        return int(max(_SIZE_STEP, wanted - wanted % _SIZE_STEP))

    def raw_ids(self, table: str, keys: Any) -> list[int]:
        return [key * self.stride(table) | 1 for key in keys]

    def stride(self, table: str) -> int:
        return int(_LARGEST_ID // self._keys[table]) if self._options["raw_ids"] == "spread" else 2

    def padding(self, table: str) -> list[int]:
        """So many ids for each rank that it gets about as many in one step as in another."""
        if self._options["batch_size"] == "varying":
            return []
        firsts = [rank * self._block(table) for rank in range(self._ranks)]
        times: int = 4 * self._ranks * (self._keys[table] + 2)
        return [each + each % 2 for each in firsts] * times

    def _block(self, table: str) -> int:
        """So many consecutive raw ids go to one rank."""
        return -(-self.hash_size(table) // self._ranks)

    def hash_size(self, table: str) -> int:
        is_dense = self._options["raw_ids"] == "dense"
        return int(2 * max(self._keys[table], _MOST_RANKS)) if is_dense else _LARGEST_ID
