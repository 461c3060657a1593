"""Managed collision (ZCH): a table gives its rows to the raw ids that training brings."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torchrec.modules import mc_embedding_modules, mc_modules

from shardproof._systems.torchrec.raw_ids import POLICIES, RawIds

_FIRST_VALUE = 0.5


class Collisions(RawIds):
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
            eviction_policy=getattr(mc_modules, POLICIES[self._options["eviction_policy"]])(),
            eviction_interval=self.eviction_interval,
            input_hash_size=self.hash_size(table),
        )


def fill_new_rows(rows: Any) -> Any:
    """The default draws from a generator that is no part of the model's state."""
    return torch.nn.init.constant_(rows, _FIRST_VALUE)
