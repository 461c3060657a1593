"""Managed collision (ZCH): a table gives its rows to the raw ids that training brings."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torchrec.modules import mc_embedding_modules, mc_modules

_POLICIES = {
    "lfu": mc_modules.LFU_EvictionPolicy,
    "lru": mc_modules.LRU_EvictionPolicy,
    "distance-lfu": mc_modules.DistanceLFU_EvictionPolicy,
}
_LARGEST_ID = 2**63 - 1  # It is the default input_hash_size, and marks a free row.
_SIZE_STEP = 12
_MOST_RANKS = 8
_FIRST_VALUE = 0.5


class Collisions:
    """Key k of a case stands for an odd raw id. Even ones pad the batches."""

    def __init__(self, options: dict[str, Any], tables: list[dict[str, Any]], ranks: int) -> None:
        self._options = options
        self._keys = {table["name"]: table["rows"] for table in tables}
        self._ranks = ranks

    def size(self, table: str) -> int:
        """The same at every rank count. Each shard keeps its last row for ids that have none."""
        keys = self._keys[table]
        wanted = (
            _MOST_RANKS * (keys + _MOST_RANKS) if self._options["zch_size"] == "roomy" else keys
        )
        return int(max(_SIZE_STEP, wanted - wanted % _SIZE_STEP))

    def raw_ids(self, table: str, keys: Any) -> list[int]:
        stride = _LARGEST_ID // self._keys[table] if self._options["raw_ids"] == "spread" else 2
        return [key * stride | 1 for key in keys]

    def padding(self, table: str) -> list[int]:
        """So many ids for each rank that it gets about as many in one step as in another."""
        if self._options["batch_size"] == "varying":
            return []
        firsts = [rank * self._block(table) for rank in range(self._ranks)]
        times: int = 4 * self._ranks * (self._keys[table] + 2)
        return [each + each % 2 for each in firsts] * times

    def managed(self, collection: Any, configs: list[Any], pools: bool) -> Any:
        modules = {config.name: self._module(config.name) for config in configs}
        kind = "EmbeddingBagCollection" if pools else "EmbeddingCollection"
        make = getattr(mc_embedding_modules, f"ManagedCollision{kind}")
        return make(collection, mc_modules.ManagedCollisionCollection(modules, configs))

    def places(self, table: str, rank: int, ids: Any) -> tuple[list[int], Any]:
        """Returns the keys that are sent to a rank, and where each is in its `ids`, or -1."""
        raw = self.raw_ids(table, range(self._keys[table]))
        keys = [key for key, each in enumerate(raw) if each // self._block(table) == rank]
        place = {each: at for at, each in enumerate(ids.tolist())}
        return keys, np.array([place.get(raw[key], -1) for key in keys], int)

    def _module(self, table: str) -> Any:
        return mc_modules.MCHManagedCollisionModule(
            zch_size=self.size(table),
            device=torch.device("meta"),
            eviction_policy=_POLICIES[self._options["eviction_policy"]](),
            eviction_interval=1 if self._options["eviction"] == "each-step" else 3,
            input_hash_size=self._hash_size(table),
        )

    def _block(self, table: str) -> int:
        """So many consecutive raw ids go to one rank."""
        return -(-self._hash_size(table) // self._ranks)

    def _hash_size(self, table: str) -> int:
        is_dense = self._options["raw_ids"] == "dense"
        return int(2 * max(self._keys[table], _MOST_RANKS)) if is_dense else _LARGEST_ID


def fill_new_rows(rows: Any) -> Any:
    """The default draws from a generator that is no part of the model's state."""
    return torch.nn.init.constant_(rows, _FIRST_VALUE)
