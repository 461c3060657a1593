"""Drives ElasticDL. Each rank is a parameter server, and rank 0's worker does the training."""

from __future__ import annotations

from shardproof._systems.elasticdl import shims

# isort: split
import os
from importlib.metadata import version
from typing import Any

import numpy as np
import tensorflow as tf
from elasticdl.python.common.hash_utils import int_to_id
from elasticdl.python.common.save_utils import CheckpointSaver
from elasticdl.python.ps.parameters import Parameters

from shardproof._rank import arrays
from shardproof._rank.adapter import Refusal, Replica, Shard, TableShard
from shardproof._rank.peers import Peers
from shardproof._systems.elasticdl.server import ParameterServer
from shardproof._systems.elasticdl.worker import Batch, Worker
from shardproof._systems.tf_common.training import keras_optimizer

SHIMS = shims.APPLIED
_COUNTS_STEPS = ("adam", "amsgrad", "adamax", "nadam")


def versions() -> dict[str, str]:
    return {"elasticdl": version("elasticdl"), "tensorflow": tf.__version__}


class Adapter:
    def __init__(self) -> None:
        self._peers = Peers()
        self.rank, self.size = self._peers.rank, self._peers.size

    def build(self, model: dict[str, Any], salt: int, ranks: int) -> None:
        self._model, self._salt = model, salt
        self._dims = {table["name"]: table["dim"] for table in model["tables"]}
        self._optimizer = keras_optimizer(model["optimizer"], "legacy")
        self._parameters = Parameters()
        self._worker: Worker | None = None
        self._savers: dict[tuple[str, int], Any] = {}

    def age(self, steps: int, saves: int) -> None:
        self._start()
        self._parameters.version = steps
        self._optimizer.iterations.assign(steps)

    def build_slots(self) -> None:
        """A server restores first, and makes its slot tables when a worker announces the model."""

    def insert(self, table: str, keys: list[Any], rows: bytes) -> None:
        self._start()
        values = np.frombuffer(rows, "float32").reshape(-1, self._dims[table])
        mine = [at for at, key in enumerate(keys) if int_to_id(key, self.size) == self.rank]
        self._parameters.set_embedding_param(table, [keys[at] for at in mine], values[mine])

    def train(self, batch: Batch) -> None:
        worker, merged = self._start(), self._peers.merge(batch)
        if self.rank == 0:
            worker.train(merged)

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        """Does what the servicer does after a step. A worker's push waits for all to do it."""
        saver = self._saver(prefix, keep)
        # They prune the same folders, so at the same moment the outcome would be a race.
        with self._peers.in_turn():
            model = self._parameters.to_model_pb()
            saver.save(model.version, model, False, self.rank, self.size)
        return _version_folder(prefix, model.version)

    def save_while_training(self, prefix: str, save_path: str, keep: int, batch: Batch) -> str:
        """The servicer itself saves after the first of several pushes that arrive together."""
        due = self._parameters.version + 1
        self._server.schedule.saver = CheckpointSaver(os.path.dirname(prefix), due, keep, False)
        self._peers.wait()
        if self.rank == 0:
            self._start().train(batch, at_once=True)
        self._peers.wait()
        self._server.schedule.saver = None
        return _version_folder(prefix, due)

    def next_checkpoint(self, prefix: str, save_path: str, keep: int) -> str:
        self._saver(prefix, keep)
        return _version_folder(prefix, self._parameters.version)

    def latest(self, folder: str) -> Any:
        return CheckpointSaver.get_valid_lastest_version_dir(folder)

    def restore(self, checkpoint: str, save_path: str) -> None:
        if not CheckpointSaver.check_checkpoint_valid(checkpoint):
            raise Refusal("check_checkpoint_valid says that the checkpoint is not valid")
        self._parameters = CheckpointSaver.restore_params_from_checkpoint(
            checkpoint, self.rank, self.size
        )
        self._parameters.initialized = True
        self._start()

    def export(self) -> list[Shard]:
        dense = self._start().dense_parameters()
        replicas = [
            arrays.replica("version", "counter", self._parameters.version),
            *(arrays.replica(name, "weight", value) for name, value in dense.items()),
            *(each for server in self._peers.gather(self._dense_slots()) for each in server),
        ]
        if self._model["optimizer"] in _COUNTS_STEPS:
            # Each server counts only the steps that brought it a gradient.
            steps = max(self._peers.gather(int(self._optimizer.iterations)))
            replicas.append(arrays.replica("iterations", "counter", steps))
        tables = [self._list(table) for table in self._parameters.embedding_params.values()]
        return [{"tables": tables, "replicas": replicas}]

    def lookup(self, table: str, keys: list[Any]) -> bytes:
        return bytes(self._start().client.pull_embedding_vectors(table, keys).tobytes())

    def leave(self) -> None:
        pass

    def _start(self) -> Worker:
        """Every rank calls this at the same time. The first call starts the servers."""
        if self._worker is None:
            options = self._model["options"]
            self._server = ParameterServer(
                self._parameters, self._optimizer, options, self.rank, self.size
            )
            self._worker = Worker(self._peers.gather(self._server.address), self._model, self._salt)
            if self.rank == 0:
                self._worker.announce_model()
            self._peers.wait()
        return self._worker

    def _saver(self, prefix: str, keep: int) -> Any:
        place = os.path.dirname(prefix) or ".", keep
        if place not in self._savers:
            self._savers[place] = CheckpointSaver(place[0], 1, keep, False)
        return self._savers[place]

    def _dense_slots(self) -> list[Replica]:
        """They exist from the first step on."""
        return [
            arrays.replica(
                f"{name}/{slot}", "dense-slot", self._optimizer.get_slot(weight, slot).numpy()
            )
            for name, weight in self._parameters.non_embedding_params.items()
            for slot in self._optimizer.get_slot_names()
        ]

    def _list(self, table: Any) -> TableShard:
        name, _, slot = table.name.rpartition("-") if table.is_slot else (table.name, "", None)
        rows = table.embedding_vectors
        values = np.array(list(rows.values())) if rows else np.zeros(0, "float32")
        return arrays.table_shard(name, slot, list(rows), values)


def _version_folder(prefix: str, number: int) -> str:
    """ElasticDL names its own checkpoints, so only the prefix's folder counts."""
    return os.path.join(os.path.dirname(prefix), f"version-{number}")
