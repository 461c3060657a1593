"""A worker: pulls parameters from the servers, and pushes gradients to them."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf
from elasticdl.python.common.grpc_utils import build_channel
from elasticdl.python.common.tensor_utils import EmbeddingTableInfo, Tensor
from elasticdl.python.worker.ps_client import PSClient

from shardproof._rank.arrays import head_weights
from shardproof._systems.tf_common.training import LEARNING_RATE, row_losses

Batch = dict[str, list[Any]]


class Worker:
    def __init__(self, addresses: list[str], model: dict[str, Any], salt: int) -> None:
        self.client = PSClient([build_channel(address) for address in addresses])
        self._tables = model["tables"]
        self._pushes = model["options"]["pushes"]
        self._initial = {
            f"{name}{index}": value
            for index, table in enumerate(self._tables)
            for name, value in zip(("kernel", "bias"), head_weights(index, table["dim"], salt))
        }
        self.client.partition_dense_parameters(self._initial)

    def announce_model(self) -> None:
        """A server that has restored its parameters keeps them."""
        dtype = tf.float32.as_datatype_enum
        self.client.push_embedding_table_infos(
            [EmbeddingTableInfo(x["name"], x["dim"], "uniform", dtype) for x in self._tables]
        )
        tensors = [Tensor(name, value, None) for name, value in self._initial.items()]
        for server in self._pull([-1] * self.client.ps_num)[1]:
            self.client.push_dense_parameters(tensors, server, 0)

    def dense_parameters(self) -> dict[str, Any]:
        return self._pull([-1] * self.client.ps_num)[0]

    def train(self, batch: Batch, at_once: bool = False) -> None:
        """The keys are dealt among several pushes, which all start from the same version.

        Pushed `at_once`, they change each row and dense parameter just once, in any order.
        """
        versions = [-1] * self.client.ps_num
        dense, _ = self._pull(versions)
        versions = [max(versions)] * len(versions)
        count = 3 if at_once else self._pushes
        shares = [{name: keys[at::count] for name, keys in batch.items()} for at in range(count)]
        pushes = [self._gradients(share, dense) for share in shares]
        if at_once:
            pushes[1:] = [([], of_rows) for _, of_rows in pushes[1:]]
        with ThreadPoolExecutor(count if at_once else 1) as pool:
            answers = pool.map(
                lambda push: self.client.push_gradients(*push, LEARNING_RATE, versions), pushes
            )
            assert all(accepted for accepted, _ in answers), "the servers refused a gradient"

    def _pull(self, versions: list[int]) -> tuple[dict[str, Any], list[int]]:
        """The dense parameters, and the servers that have none yet. It updates `versions`."""
        dense, unready = self.client.pull_dense_parameters(range(len(versions)), versions)
        return dense, unready

    def _gradients(self, batch: Batch, dense: dict[str, Any]) -> tuple[list[Any], list[Any]]:
        of_dense, of_rows = [], []
        for index, table in enumerate(self._tables):
            name, names = table["name"], [f"kernel{index}", f"bias{index}"]
            keys = batch[name]
            rows = np.zeros((0, table["dim"]), "float32")
            if keys:
                rows = self.client.pull_embedding_vectors(name, keys)
            inputs = [tf.constant(each) for each in (rows, *map(dense.get, names))]
            with tf.GradientTape() as tape:
                tape.watch(inputs)
                loss = tf.reduce_sum(row_losses(*inputs))
            first, *others = (np.array(each) for each in tape.gradient(loss, inputs))
            of_rows += [Tensor(name, first, np.array(keys, "int64"))] if keys else []
            of_dense += [Tensor(*pair, None) for pair in zip(names, others)]
        return of_dense, of_rows
