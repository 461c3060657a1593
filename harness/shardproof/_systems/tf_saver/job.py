"""A graph with partitioned tables, a v1 optimizer, a session and its Savers."""

from __future__ import annotations

import os
from contextlib import ExitStack, nullcontext
from typing import Any

import tensorflow as tf

from shardproof._rank import arrays
from shardproof._rank.adapter import Shard
from shardproof._systems.tf_common import training
from shardproof._systems.tf_common.cluster import ServerCluster
from shardproof._systems.tf_common.optimizers import STEPS_OF_A_SALT

v1 = tf.compat.v1

_PARTITIONERS = {
    "fixed": v1.fixed_size_partitioner,
    "min-max": lambda parts: v1.min_max_variable_partitioner(parts, min_slice_size=1),
    "axis-size": lambda parts: v1.variable_axis_size_partitioner(1, max_shards=parts),
}


class _SaverTable:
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
        """Returns the keys that a lookup finds in this part."""
        if self._strategy == "mod":
            return range(number, self._variable.shape[0], len(self.parts))
        start = sum(part.shape[0] for part in self.parts[:number])
        return range(start, start + self.parts[number].shape[0])


class SaverJob:
    def __init__(self, model: dict[str, Any], salt: int, ranks: int, cluster: ServerCluster | None):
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
            rate = training.LEARNING_RATE
            if self._options["learning_rate"] == "schedule":
                rate = v1.train.polynomial_decay(rate, self._step, 1000, 0.01)
            count = 2 if self._options["optimizers"] == "two" else 1
            # The first is the tables', and the last is the dense weights'.
            self._optimizers = [
                training.v1_optimizer(model["optimizer"], rate) for _ in range(count)
            ]
            # As Estimator does it: this strategy's `run` returns nothing.
            step = tf.autograph.experimental.do_not_convert(self._minimize)
            self._train = tf.group(strategy.extended.call_for_each_replica(step))
        self._session = v1.Session(target, config=config)
        self._session.run(v1.global_variables_initializer())
        # An average starts from its variable, which must have its value by then.
        self._averages = v1.train.ExponentialMovingAverage(0.5)
        has_averages = self._options["untrained_state"] == "averages"
        averaged = v1.trainable_variables() if has_averages else []
        self._average = self._averages.apply(averaged)
        self._session.run([self._averages.average(each).initializer for each in averaged])

    def age(self, steps: int, saves: int) -> None:
        self._step.load(steps, self._session)

    def build_slots(self) -> None:
        for variable in self._optimizer_variables():
            variable.load(self._session.run(variable) + self._salt, self._session)

    def insert(self, table: str, keys: list[Any], rows: bytes) -> None:
        ops = self._tables[table]
        for number, part in enumerate(ops.parts):
            changed = arrays.with_rows(self._session.run(part), ops.keys_of(number), keys, rows)
            part.load(changed, self._session)

    def train(self, batch: dict[str, list[Any]]) -> None:
        feed = {table.keys: batch[name] for name, table in self._tables.items()}
        self._session.run(self._train, feed)
        self._session.run(self._average)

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
            (name, slot, number, variable)
            for name, table in self._tables.items()
            for number, part in enumerate(table.parts)
            for slot, variable in [(None, part), *self._slots(part).items()]
        ]
        in_tables = {variable.ref() for *_, variable in sharded}
        weights = [variable for head in self._heads for variable in head]
        averages = (self._averages.average(each) for each in weights)
        others = self._optimizer_variables() + [each for each in averages if each is not None]
        roles = {
            "counter": [self._step],
            "weight": weights,
            "dense-slot": [x for x in others if x.ref() not in in_tables],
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
        self._tables: dict[str, _SaverTable] = {}
        self._heads: list[list[tf.Variable]] = []
        is_scoped = self._options["structure"] == "scoped"
        for index, table in enumerate(model["tables"]):
            initial = arrays.initial_rows(table, index, self._salt)
            with v1.variable_scope(f"tower{index}/inputs") if is_scoped else nullcontext():
                self._tables[table["name"]] = _SaverTable(
                    table, initial, self._options, self._ranks
                )
            weights = zip(("kernel", "bias"), arrays.head_weights(index, table["dim"], self._salt))
            self._heads.append([tf.Variable(x, name=f"{name}{index}") for name, x in weights])
        self._step = tf.Variable(
            STEPS_OF_A_SALT * self._salt, False, name="global_step", dtype=tf.int64
        )

    def _minimize(self) -> Any:
        losses = [
            tf.reduce_sum(training.row_losses(table.look_up(), *head))
            for table, head in zip(self._tables.values(), self._heads)
        ]
        of_tables, of_dense = self._optimizers[0], self._optimizers[-1]
        pairs = of_tables.compute_gradients(tf.add_n(losses))
        dense = {variable.ref() for head in self._heads for variable in head}
        # The schedule reads the step, and every gradient reads the weights, before any changes.
        with tf.control_dependencies([tf.group([gradient for gradient, _ in pairs])]):
            if of_dense is of_tables:
                return of_tables.apply_gradients(pairs, self._step)
            first = of_dense.apply_gradients([x for x in pairs if x[1].ref() in dense])
        with tf.control_dependencies([first]):
            rest = [x for x in pairs if x[1].ref() not in dense]
            return of_tables.apply_gradients(rest, self._step)

    def _optimizer_variables(self) -> list[tf.Variable]:
        return [variable for each in self._optimizers for variable in each.variables()]

    def _slots(self, part: tf.Variable) -> dict[str, tf.Variable]:
        optimizer = self._optimizers[0]
        slots = {name: optimizer.get_slot(part, name) for name in optimizer.get_slot_names()}
        average = self._averages.average(part)
        return slots if average is None else {**slots, "average": average}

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
