"""Drives partitioned variables. A job's ranks are the parts of its tables."""

from __future__ import annotations

import shardproof._systems.tf_common.keras2  # noqa: F401

# isort: split
from typing import Any

import tensorflow as tf

from shardproof._systems.tf_common.cluster import ChiefAdapter, ServerCluster
from shardproof._systems.tf_saver.job import SaverJob


def versions() -> dict[str, str]:
    return {"tensorflow": tf.__version__}


class Adapter(ChiefAdapter):
    def build(self, model: dict[str, Any], salt: int, ranks: int) -> None:
        alone = model["options"]["cluster"] == "none"
        self.cluster = None if alone else ServerCluster(self.peers, "chief")
        if self.rank == 0:
            self.job = SaverJob(model, salt, ranks, self.cluster)
