"""Drives TFRA on Horovod: one process a rank, each with one shard of every table."""

from __future__ import annotations

import shardproof._systems.tf_common.keras2  # noqa: F401

# isort: split
import horovod
import horovod.tensorflow as hvd

from shardproof._systems.tfra import adapter as tfra
from shardproof._systems.tfra.tables import JobLayout


def versions() -> dict[str, str]:
    return tfra.versions() | {"horovod": horovod.__version__}


class Adapter(tfra.Adapter):
    def __init__(self) -> None:
        hvd.init()
        self.rank = hvd.rank()
        self.size = hvd.size()

    def place(self, ranks: int) -> JobLayout:
        return JobLayout(hvd, self.rank, self.size)

    def leave(self) -> None:
        hvd.shutdown()
