"""One process of a job in graph mode: `de.Variable`, a v1 optimizer, a session and a `Saver`."""

from __future__ import annotations

import os
import re
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import tensorflow as tf
from tensorflow.python.training import saver as saver_module
from tensorflow_recommenders_addons import dynamic_embedding as de

from shardproof._live.tfra_tables import row_bytes, table_shard
from shardproof._rank.adapter import Shard
from shardproof._rank.arrays import head_weights, replica
from shardproof._systems.tf_common import training
from shardproof._systems.tf_common.optimizers import STEPS_OF_A_SALT
from shardproof._systems.tfra import tables

v1 = tf.compat.v1


def state_file(options: dict[str, Any]) -> dict[str, str]:
    """Returns the argument that names the record of the latest checkpoint, if the job gives one."""
    return {"latest_filename": "latest"} if options.get("saver_call") == "own-state-file" else {}


class _Table:
    """A table and its ops. Under Horovod, each rank takes the keys that it owns from all ranks'."""

    def __init__(self, params: Any, place: tables.JobLayout) -> None:
        self.params = params
        self._place = place
        self.keys = v1.placeholder(params.key_dtype, [None])
        self.rows = v1.placeholder(params.value_dtype, [None, params.dim])
        mine = self._owned(self.keys)
        self.insert = params.upsert(
            tf.boolean_mask(self.keys, mine), tf.boolean_mask(self.rows, mine)
        )
        self.remove = params.remove(self.keys)
        self.lookup = params.lookup(self.keys)
        batch = self.keys
        if place.hvd:
            own_rows = tf.where(mine[:, None], self.lookup, tf.zeros_like(self.lookup))
            gathered = place.hvd.allgather(own_rows[None])
            owners = params.partition_fn(self.keys, place.size)
            self.lookup = tf.gather_nd(gathered, tf.stack([owners, tf.range(tf.size(owners))], 1))
            batch = place.hvd.allgather(self.keys)
            batch = tf.boolean_mask(batch, self._owned(batch))
        self.batch_rows = tf.zeros([0, params.dim])
        if params.trainable:
            self.batch_rows = de.embedding_lookup_unique(params, batch, name="lookup")

    def _owned(self, keys: tf.Tensor) -> tf.Tensor:
        return tf.equal(self.params.partition_fn(keys, self._place.size), self._place.rank)


class GraphJob:
    def __init__(self, model: dict[str, Any], salt: int, place: tables.JobLayout) -> None:
        self._place = place
        self._salt = salt
        self._model = model
        self._options = model["options"]
        self._session = v1.Session(graph=tf.Graph(), config=training.session_config())
        self._graph_mode = ExitStack()  # Never closed: the graph serves until the process ends.
        self._graph_mode.enter_context(self._session.graph.as_default())
        self._tables: dict[str, _Table] = {}
        self._weights: list[tf.Variable] = []
        losses = []
        for index, table in enumerate(model["tables"]):
            self._tables[table["name"]] = made = self._make_table(table)
            kernel, bias = head_weights(index, table["dim"], salt)
            head = [
                tf.Variable(kernel, name=f"kernel{index}"),
                tf.Variable(bias, name=f"bias{index}"),
            ]
            self._weights += head
            losses.append(tf.reduce_sum(training.row_losses(made.batch_rows, *head)))
        self._step = tf.Variable(STEPS_OF_A_SALT * salt, False, name="global_step", dtype=tf.int64)
        self._optimizer = de.DynamicEmbeddingOptimizer(training.v1_optimizer(model["optimizer"]))
        self._train = self._minimize(tf.add_n(losses))
        self._dense_slots = [
            each
            for each in self._optimizer.variables()
            if not isinstance(each, de.TrainableWrapper)
        ]
        self._exports = self._make_exports()
        self._session.run(v1.global_variables_initializer())

    def age(self, steps: int, saves: int) -> None:
        """A Saver numbers its checkpoints by the step."""
        self._step.load(steps, self._session)

    def build_slots(self) -> None:
        """A graph has its slots from the start."""
        for variable in self._dense_slots:
            variable.load(self._session.run(variable) + self._salt, self._session)

    def insert(self, table: str, keys: list[Any], rows: bytes) -> None:
        ops = self._tables[table]
        feed = {
            ops.keys: tables.key_array(keys, ops.params),
            ops.rows: tables.row_array(rows, ops.params),
        }
        self._session.run(ops.insert, feed)

    def train(self, batch: dict[str, list[Any]]) -> None:
        feed = {
            ops.keys: tables.key_array(batch[name], ops.params)
            for name, ops in self._tables.items()
        }
        self._session.run(self._train, feed)

    def remove(self, table: str, keys: list[Any]) -> None:
        ops = self._tables[table]
        self._session.run(ops.remove, {ops.keys: tables.key_array(keys, ops.params)})

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        tf.io.gfile.makedirs(os.path.dirname(prefix) or ".")
        call, number = self._options["saver_call"], int(self._session.run(self._step))
        step = {"step-variable": self._step, "no-step": None}.get(call, number)
        with_graph = call == "meta-graph"
        return str(
            self._saver.save(
                self._session,
                prefix,
                step,
                write_meta_graph=with_graph,
                **state_file(self._options),
            )
        )

    def next_checkpoint(self, prefix: str, save_path: str, keep: int) -> str:
        step = self._session.run(self._step)
        endings = {"no-step": "", "padded-step": f"-{step:08d}"}
        return prefix + endings.get(self._options["saver_call"], f"-{step}")

    def restore(self, checkpoint: str, save_path: str) -> None:
        self._saver.restore(self._session, checkpoint)

    def load(self, checkpoint: str, save_path: str, loader: str, tables: list[str]) -> None:
        chosen = [self._tables[name].params for name in tables]
        if loader == "warm-start":
            self._session.run(de.warm_start(checkpoint, chosen))
        elif loader == "warm-start-renamed":
            old_names = {self._rename(name): name for name in tables}
            renamed = [self._tables[name].params for name in tables]
            self._session.run(de.warm_start(checkpoint, renamed, old_names))
        else:
            # TFRA looks for names in this collection, and leaves it to the user to fill it.
            for table in self._tables.values():
                v1.add_to_collection(de.GraphKeys.DYNAMIC_EMBEDDING_VARIABLES, table.params)
            patterns = [f"{re.escape(name)}$" for name in tables]
            if loader == "warm-start-by-name":
                self._session.run(de.warm_start(checkpoint, patterns))
            else:
                hook = de.WarmStartHook(checkpoint, "|".join(patterns))
                hook.begin()  # A MonitoredSession makes these two calls.
                hook.after_create_session(self._session, None)

    def export(self) -> list[Shard]:
        roles = {"counter": [self._step], "weight": self._weights, "dense-slot": self._dense_slots}
        values = self._session.run(roles)
        replicas = [
            replica(variable.op.name, role, value)
            for role, variables in roles.items()
            for variable, value in zip(variables, values[role])
        ]
        shards: list[Shard] = [
            {"tables": [], "replicas": replicas} for _ in range(self._place.devices)
        ]
        exported = self._session.run([ops for _, ops in self._exports])
        for (table, _), devices in zip(self._exports, exported):
            for shard, (keys, rows) in zip(shards, devices):
                shard["tables"].append(table_shard(*table, keys, rows))
        return shards

    def lookup(self, table: str, keys: list[Any]) -> bytes:
        ops = self._tables[table]
        return row_bytes(
            self._session.run(ops.lookup, {ops.keys: tables.key_array(keys, ops.params)})
        )

    def _make_table(self, table: dict[str, Any]) -> _Table:
        arguments = tables.table_arguments(table, self._options, self._place, self._salt)
        return _Table(de.get_variable(dim=table["dim"], **arguments), self._place)

    def _rename(self, name: str) -> str:
        """From now on, the job lists and looks up a new table in place of this one."""
        table = next(each for each in self._model["tables"] if each["name"] == name)
        self._tables[name] = self._make_table({**table, "name": f"renamed_{name}"})
        self._exports = self._make_exports()
        return f"renamed_{name}"

    def _minimize(self, loss: tf.Tensor) -> Any:
        hvd = self._place.hvd
        gradients = [
            (hvd.allreduce(gradient, op=hvd.Sum), variable)
            if hvd and not isinstance(variable, de.TrainableWrapper)
            else (gradient, variable)
            for gradient, variable in self._optimizer.compute_gradients(loss)
        ]
        return self._optimizer.apply_gradients(gradients, self._step)

    def _make_exports(self) -> list[tuple[tuple[str, str | None, Any], list[Any]]]:
        exports = []
        for name, table in self._tables.items():
            slots = table.params.get_slot_variables(self._optimizer)
            named = tables.own_tables(table.params) | {
                tables.slot_name(each): each for each in slots
            }
            for slot, params in named.items():
                exports.append(((name, slot, params), tables.exported(params, self._place)))
        return exports

    def _chosen_variables(self, call: str) -> Any:
        """Returns what a Saver finds by itself, with each table as its `de.Variable`."""
        own = [params for (_, _, params), _ in self._exports]
        listed = [self._step, *self._weights, *self._dense_slots, *own]
        # A list of the trainable variables has these in it. Only TFRA's own savers skip them.
        trainable = () if self._options["save_path"] == "saver" else v1.trainable_variables()
        windows = [each for each in trainable if isinstance(each, de.TrainableWrapper)]
        named = {each.name.removesuffix(":0"): each for each in listed}
        return {"listed-variables": listed + windows, "named-variables": named}.get(call)

    @cached_property
    def _saver(self) -> Any:
        """Made on first use: a Saver that cannot be built is a save that fails."""
        # TFRA replaces the class in its module, but TensorFlow's public name keeps the original.
        make = saver_module.Saver if self._options["save_path"] == "tfra-saver" else v1.train.Saver
        if self._place.hvd or self._options.get("classes") == "for-horovod":
            make = de.train.DEHvdSaver
        call = self._options["saver_call"]
        return make(
            self._chosen_variables(call),
            sharded=call == "sharded",
            pad_step_number=call == "padded-step",
            # These are for users who restore older saves, and who move their folders.
            max_to_keep=None,
            save_relative_paths=True,
        )
