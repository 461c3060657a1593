"""Drives `ShardedVariable`. A job's ranks are its parameter servers."""

from __future__ import annotations

import shardproof._systems.tf_common.keras2  # noqa: F401

# isort: split
from typing import Any

import tensorflow as tf

from shardproof._systems.tf_common.cluster import ChiefAdapter, ServerCluster
from shardproof._systems.tf_ps.job import ParameterServerJob


def versions() -> dict[str, str]:
    tf.keras.optimizers  # noqa: B018  # Keras loads on first use, which each fork would pay for.
    return {"tensorflow": tf.__version__}


class Adapter(ChiefAdapter):
    def build(self, model: dict[str, Any], salt: int, ranks: int) -> None:
        self.cluster = ServerCluster(self.peers, "worker")
        if self.rank == 0:
            self.job = ParameterServerJob(model, salt, ranks, self.cluster)
