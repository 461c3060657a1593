"""A graph with partitioned tables, a v1 optimizer, a session and its Savers."""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import Any

import tensorflow as tf

from shardproof._systems.tf_common import training
from shardproof._systems.tf_common.cluster import Cluster
from shardproof._worker import arrays
from shardproof._worker.adapter import Shard

v1 = tf.compat.v1

_PARTITIONERS = {
    "fixed": v1.fixed_size_partitioner,
    "min-max": lambda parts: v1.min_max_variable_partitioner(parts, min_slice_size=1),
    "axis-size": lambda parts: v1.variable_axis_size_partitioner(1, max_shards=parts),
}


class _Table:
    def __init__(self, table: dict[str, Any], initial: Any, options: Any, ranks: int) -> None:
        whole = ranks == 1 and options["one_rank"] == "unpartitioned"
        self._strategy = options["lookup"]
        self._variable = v1.get_variable(
            table["name"],
            initializer=tf.constant(initial),
            partitioner=None if whole else _PARTITIONERS[options["partitioner"]](ranks),
            use_resource=options.get("variables") != "ref",
        )
        self.parts = [self._variable] if whole else list(self._variable)
        self.keys = v1.placeholder(table["key_dtype"], [None])
        self.rows = self.look_up()

    def look_up(self) -> tf.Tensor:
        return v1.nn.embedding_lookup(self._variable, self.keys, self._strategy)

    def keys_of(self, number: int) -> range:
        """The keys that a lookup finds in this part."""
        if self._strategy == "mod":
            return range(number, self._variable.shape[0], len(self.parts))
        start = sum(part.shape[0] for part in self.parts[:number])
        return range(start, start + self.parts[number].shape[0])


class Job:
    def __init__(self, model: dict[str, Any], salt: int, ranks: int, cluster: Cluster | None):
        self._options = model["options"]
        self._salt = salt
        self._ranks = ranks
        self._savers: dict[tuple[str, str, int], Any] = {}
        self._graph_mode = ExitStack()  # Never closed: the graph serves until the process ends.
        self._graph_mode.enter_context(tf.Graph().as_default())
        strategy, target, config = tf.distribute.get_strategy(), "", training.session_config()
        if cluster:
            resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
                cluster.spec, task_type="chief", task_id=0, num_accelerators={"GPU": 0}
            )
            strategy = v1.distribute.experimental.ParameterServerStrategy(resolver)
            target, config = cluster.servers[-1].target, strategy.update_config_proto(config)
        with strategy.scope():
            self._make_variables(model)
            self._optimizer = training.v1_optimizer(model["optimizer"])
            # As Estimator does it: this strategy's `run` returns nothing.
            step = tf.autograph.experimental.do_not_convert(self._minimize)
            self._train = tf.group(strategy.extended.call_for_each_replica(step))
        self._session = v1.Session(target, config=config)
        self._session.run(v1.global_variables_initializer())

    def age(self, steps: int, saves: int) -> None:
        self._step.load(steps, self._session)

    def build_slots(self) -> None:
        for variable in self._optimizer.variables():
            variable.load(self._session.run(variable) + self._salt, self._session)

    def insert(self, table: str, keys: list[Any], rows: bytes) -> None:
        ops = self._tables[table]
        for number, part in enumerate(ops.parts):
            changed = arrays.with_rows(self._session.run(part), ops.keys_of(number), keys, rows)
            part.load(changed, self._session)

    def train(self, batch: dict[str, list[Any]]) -> None:
        feed = {table.keys: batch[name] for name, table in self._tables.items()}
        self._session.run(self._train, feed)

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        os.makedirs(os.path.dirname(prefix) or ".", exist_ok=True)
        step = None if save_path == "overwrite" else self._step
        saver = self._saver(save_path, os.path.dirname(prefix), keep)
        return str(saver.save(self._session, prefix, step, write_meta_graph=False))

    def next_checkpoint(self, prefix: str, save_path: str, keep: int) -> str:
        self._saver(save_path, os.path.dirname(prefix), keep)
        return prefix if save_path == "overwrite" else f"{prefix}-{self._session.run(self._step)}"

    def latest(self, folder: str) -> Any:
        return tf.train.latest_checkpoint(folder)

    def restore(self, checkpoint: str, save_path: str) -> None:
        self._saver("overwrite", "", 0).restore(self._session, checkpoint)

    def load(self, checkpoint: str, save_path: str, loader: str, tables: list[str]) -> None:
        if loader == "warm-start":
            parts = [part for name in tables for part in self._tables[name].parts]
            v1.train.warm_start(checkpoint, parts)
            self._session.run(v1.variables_initializer(parts))
        else:
            v1.train.Saver(v1.trainable_variables()).restore(self._session, checkpoint)

    def export(self) -> list[Shard]:
        sharded = [
            (name, slot, number, self._optimizer.get_slot(part, slot) if slot else part)
            for name, table in self._tables.items()
            for slot in [None, *self._optimizer.get_slot_names()]
            for number, part in enumerate(table.parts)
        ]
        in_tables = {variable.ref() for *_, variable in sharded}
        roles = {
            "counter": [self._step],
            "weight": [variable for head in self._heads for variable in head],
            "dense-slot": [x for x in self._optimizer.variables() if x.ref() not in in_tables],
        }
        dense, parts = self._session.run([roles, [variable for *_, variable in sharded]])
        replicas = [
            arrays.replica(variable.op.name, role, value)
            for role in roles
            for variable, value in zip(roles[role], dense[role])
        ]
        shards: list[Shard] = [{"tables": [], "replicas": replicas} for _ in range(self._ranks)]
        for (name, slot, number, _), rows in zip(sharded, parts):
            keys = self._tables[name].keys_of(number)
            shards[number]["tables"].append(arrays.table_shard(name, slot, keys, rows))
        return shards

    def lookup(self, table: str, keys: list[Any]) -> bytes:
        ops = self._tables[table]
        return bytes(self._session.run(ops.rows, {ops.keys: keys}).tobytes())

    def _make_variables(self, model: dict[str, Any]) -> None:
        self._tables: dict[str, _Table] = {}
        self._heads: list[list[tf.Variable]] = []
        for index, table in enumerate(model["tables"]):
            initial = arrays.initial_rows(table, index, self._salt)
            self._tables[table["name"]] = _Table(table, initial, self._options, self._ranks)
            weights = zip(("kernel", "bias"), arrays.head_weights(index, table["dim"], self._salt))
            self._heads.append([tf.Variable(x, name=f"{name}{index}") for name, x in weights])
        self._step = tf.Variable(
            training.STEPS_OF_A_SALT * self._salt, False, name="global_step", dtype=tf.int64
        )

    def _minimize(self) -> Any:
        losses = [
            tf.reduce_sum(training.row_losses(table.look_up(), *head))
            for table, head in zip(self._tables.values(), self._heads)
        ]
        return self._optimizer.minimize(tf.add_n(losses), self._step)

    def _saver(self, save_path: str, folder: str, keep: int) -> Any:
        place = (save_path, folder, keep) if save_path == "pruning" else ("", "", 0)
        if place not in self._savers:
            sharded = self._options["saver"] == "sharded"
            # Relative paths are for users who move their folders.
            saver = v1.train.Saver(sharded=sharded, max_to_keep=place[2], save_relative_paths=True)
            # As MonitoredSession does, so that an earlier job's checkpoints are pruned too.
            if place[2] and (state := tf.train.get_checkpoint_state(folder)):
                saver.recover_last_checkpoints(state.all_model_checkpoint_paths)
            self._savers[place] = saver
        return self._savers[place]
