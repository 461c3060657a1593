"""The coordinator of a job: sharded tables, a Keras optimizer, and steps run on the worker."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from shardproof._rank import arrays
from shardproof._rank.adapter import Shard
from shardproof._systems.tf_common import training
from shardproof._systems.tf_common.cluster import ServerCluster
from shardproof._systems.tf_common.managers import Managers
from shardproof._systems.tf_common.untrained import UntrainedState

_partitioners = tf.distribute.experimental.partitioners
_PARTITIONERS = {
    "fixed": _partitioners.FixedShardsPartitioner,
    "min-size": lambda shards: _partitioners.MinSizePartitioner(1, max_shards=shards),
    "max-size": lambda shards: _partitioners.MaxSizePartitioner(1, max_shards=shards),
}
# Small enough to cut a table's shards. A large table gets larger files, or its save takes minutes.
_SMALL_FILE_BYTES = 200
_MOST_FILES_A_TABLE = 16
_WEIGHT_NAME = r"(?:table|kernel|bias)\d+(?:/part_\d+)?"


class ParameterServerJob:
    def __init__(
        self, model: dict[str, Any], salt: int, ranks: int, cluster: ServerCluster
    ) -> None:
        training.turn_off_graph_rewrites()
        self._options = model["options"]
        self._salt = salt
        self._ranks = ranks
        self._key_dtypes = {table["name"]: table["key_dtype"] for table in model["tables"]}
        self._managers = Managers()
        self._strategy = tf.distribute.ParameterServerStrategy(
            tf.distribute.cluster_resolver.SimpleClusterResolver(cluster.spec, rpc_layer="grpc"),
            _PARTITIONERS[self._options["partitioner"]](ranks),
        )
        self._tables: dict[str, Any] = {}
        self._heads: list[list[Any]] = []
        with self._strategy.scope():
            for index, table in enumerate(model["tables"]):
                initial = arrays.initial_rows(table, index, salt)
                self._tables[table["name"]] = tf.Variable(initial, name=f"table{index}")
                # With a single row, a variable stays whole.
                kernel, bias = arrays.head_weights(index, table["dim"], salt)
                weights = {f"kernel{index}": kernel.T, f"bias{index}": bias}
                self._heads.append([tf.Variable(x, name=name) for name, x in weights.items()])
            names = [
                "optimizer",
                *(["dense_optimizer"] if self._options["optimizers"] == "two" else []),
            ]
            self._optimizers = {name: self._make_optimizer(model["optimizer"]) for name in names}
        self._untrained = [
            UntrainedState(index, kernel.numpy(), salt)
            for index, (kernel, _) in enumerate(self._heads)
            if self._options["untrained_state"] == "some"
        ]
        self._checkpoint = tf.train.Checkpoint(**self._model(), **self._optimizers)
        specs = {name: tf.TensorSpec([None], dtype) for name, dtype in self._key_dtypes.items()}
        self._step = tf.function(
            lambda keys: self._strategy.run(self._apply, [keys]), [specs], autograph=False
        )

    def age(self, steps: int, saves: int) -> None:
        for optimizer in self._optimizers.values():
            optimizer.iterations.assign(steps)
        self._checkpoint.save_counter.assign(saves)

    def build_slots(self) -> None:
        self.train({name: [] for name in self._tables})
        for variable, _, _ in self._slots():
            variable.assign_add(tf.ones_like(variable) * self._salt)

    def insert(self, table: str, keys: list[Any], rows: bytes) -> None:
        for shard, own_keys in self._shards(table):
            shard.assign(arrays.with_rows(shard.numpy(), own_keys, keys, rows))

    def train(self, batch: dict[str, list[Any]]) -> None:
        keys = {name: tf.constant(batch[name], dtype) for name, dtype in self._key_dtypes.items()}
        self._coordinator.schedule(self._step, [keys])
        self._coordinator.join()
        for untrained, (kernel, _) in zip(self._untrained, self._heads):
            untrained.update(kernel)

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        policy = self._sharding_policy()
        if save_path == "saved-model":
            tf.saved_model.save(
                self._checkpoint, prefix, options=tf.saved_model.SaveOptions(**policy)
            )
            return prefix
        options = tf.train.CheckpointOptions(**policy)
        if save_path == "manager":
            return str(self._managers.get(self._checkpoint, prefix, keep).save(options=options))
        write = self._checkpoint.write if save_path == "write" else self._checkpoint.save
        return str(write(prefix, options))

    def next_checkpoint(self, prefix: str, save_path: str, keep: int) -> str:
        if save_path in ("write", "saved-model"):
            return prefix
        if save_path == "manager":
            self._managers.get(
                self._checkpoint, prefix, keep
            )  # Users make theirs long before they save.
        return f"{prefix}-{self._checkpoint.save_counter.numpy() + 1}"

    def latest(self, folder: str) -> Any:
        return tf.train.latest_checkpoint(folder)

    def restore(self, checkpoint: str, save_path: str) -> None:
        (self._checkpoint.read if save_path == "write" else self._checkpoint.restore)(checkpoint)

    def load(self, checkpoint: str, save_path: str, loader: str, tables: list[str]) -> None:
        model = {"tables": self._held(tables)} if loader == "some-tables" else self._model()
        wanted = tf.train.Checkpoint(**model)
        (wanted.read if save_path == "write" else wanted.restore)(checkpoint).expect_partial()

    def export(self) -> list[Shard]:
        replicas = [arrays.replica(name, role, x.numpy()) for name, role, x in self._dense()]
        shards: list[Shard] = [{"tables": [], "replicas": replicas} for _ in range(self._ranks)]
        places = {}
        for table in self._tables:
            for number, (shard, keys) in enumerate(self._shards(table)):
                places[_name(shard)] = table, shards[number]["tables"], keys
                shards[number]["tables"].append(
                    arrays.table_shard(table, None, keys, shard.numpy())
                )
        for variable, owner, slot in self._slots():
            if owner in places:
                table, listed, keys = places[owner]
                rows = np.atleast_1d(variable.numpy())  # A restore can change a slot's shape.
                held = range(keys.start, keys.start + len(rows))
                listed.append(arrays.table_shard(table, slot, held, rows))
            else:
                replicas.append(arrays.replica(f"{owner}/{slot}", "dense-slot", variable.numpy()))
        return shards

    def lookup(self, table: str, keys: list[Any]) -> bytes:
        ids = tf.constant(keys, self._key_dtypes[table])
        return bytes(tf.nn.embedding_lookup(self._tables[table], ids).numpy().tobytes())

    @cached_property
    def _coordinator(self) -> Any:
        return tf.distribute.coordinator.ClusterCoordinator(self._strategy)

    def _make_optimizer(self, name: str) -> Any:
        has_schedule = self._options["learning_rate"] == "schedule"
        optimizer = training.keras_optimizer(name, self._options["keras_optimizer"], has_schedule)
        training.salt_optimizer(optimizer, self._salt, has_schedule)
        return optimizer

    def _model(self) -> dict[str, Any]:
        """All that a checkpoint is given, apart from the optimizers."""
        model = {"tables": self._held(self._tables), "heads": self._heads}
        if self._options["structure"] == "shared":
            model["second_tower"] = list(self._tables.values())
        untrained = {k: v for each in self._untrained for k, v in each.trackables().items()}
        return {**model, "untrained": untrained} if untrained else model

    def _held(self, tables: Iterable[str]) -> dict[str, Any]:
        held = {name: self._tables[name] for name in tables}
        for name in held if self._options["structure"] == "modules" else ():
            tower, layer = tf.Module(), tf.Module()
            layer.table, tower.layers = held[name], [layer]
            held[name] = tower
        return held

    def _dense(self) -> Iterator[tuple[str, str, Any]]:
        """Yields each variable but the slots, with its name and role."""
        for name, optimizer in self._optimizers.items():
            owner = name.removesuffix("optimizer")
            yield f"{owner}iterations", "counter", optimizer.iterations
            if self._options["learning_rate"] == "constant":
                yield f"{owner}learning_rate", "hyperparameter", optimizer.learning_rate
        yield from ((_name(each), "weight", each) for head in self._heads for each in head)
        for untrained in self._untrained:
            yield from ((name, "weight", each) for name, each in untrained.values().items())

    def _apply(self, keys: dict[str, tf.Tensor]) -> None:
        with tf.GradientTape() as tape:
            losses = [
                training.row_losses(
                    tf.nn.embedding_lookup(table, keys[name]), tf.transpose(kernel), bias
                )
                for (name, table), (kernel, bias) in zip(self._tables.items(), self._heads)
            ]
            loss = tf.add_n([tf.reduce_sum(each) for each in losses])
        variables = [shard for table in self._tables for shard, _ in self._shards(table)]
        dense = [variable for head in self._heads for variable in head]
        pairs = list(zip(tape.gradient(loss, variables + dense), variables + dense))
        if "dense_optimizer" in self._optimizers:
            self._optimizers["dense_optimizer"].apply_gradients(pairs[len(variables) :])
            pairs = pairs[: len(variables)]
        self._optimizers["optimizer"].apply_gradients(pairs)

    def _shards(self, table: str) -> list[tuple[Any, range]]:
        """Yields each shard with the keys that it holds."""
        shards, start = [], 0
        for shard in _shards_of(self._tables[table]):
            shards.append((shard, range(start, start + shard.shape[0])))
            start += shard.shape[0]
        return shards

    def _slots(self) -> list[tuple[Any, str, str]]:
        """Each slot variable, with the names of its owner and its slot."""
        return [
            (variable, _name(variable), slot)
            for optimizer in self._optimizers.values()
            for whole in optimizer.variables()
            for variable in _shards_of(whole)
            if re.search(_WEIGHT_NAME, variable.name)
            for slot in training.SLOT_NAMES.intersection(re.split("[/:]", variable.name))
        ]

    def _sharding_policy(self) -> dict[str, Any]:
        name = self._options["sharding_policy"]
        if name == "default":
            return {}
        policies = tf.train.experimental
        largest = max(x.shape.num_elements() * x.dtype.size for x in self._tables.values())
        policy = (
            policies.ShardByTaskPolicy()
            if name == "by-task"
            else policies.MaxShardSizePolicy(max(_SMALL_FILE_BYTES, largest // _MOST_FILES_A_TABLE))
        )
        return {"experimental_sharding_callback": policy}


def _name(variable: Any) -> str:
    """Names the weight or shard, also if the variable is one of its slots."""
    return str(re.findall(_WEIGHT_NAME, variable.name)[0])


def _shards_of(variable: Any) -> list[Any]:
    return list(getattr(variable, "variables", [variable]))
