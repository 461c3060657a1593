"""Drives Orbax: one JAX process a rank, over gloo."""

from __future__ import annotations

import re
import socket
from collections.abc import Callable
from functools import cached_property, partial
from importlib.metadata import version
from typing import Any

import jax
import numpy as np
from jax._src.lib import _jax

from shardproof._systems.orbax import model as models
from shardproof._systems.orbax.checkpoints import OrbaxCheckpoints
from shardproof.adapter import (
    Peers,
    Shard,
    TableShard,
    replica,
    slopes,
    whole_rows,
    widened,
    with_rows,
)

_STEP_COUNTS = re.compile(r"^step$|\.(count|gradient_step)$")
SHIMS = ["gloo is told to listen on loopback, for which JAX has no setting"]


def versions() -> dict[str, str]:
    return {name: version(name) for name in ("orbax-checkpoint", "jax", "optax", "tensorstore")}


class Adapter:
    def __init__(self) -> None:
        self._peers = Peers()
        self.rank, self.size = self._peers.rank, self._peers.size

    def build(self, model: dict[str, Any], salt: int, ranks: int) -> None:
        self._options = options = model["options"]
        self._join(devices=2 if options["devices"] == "two" else 1)
        self._salt, tables, self._layout = salt, model["tables"], options["layout"]
        self._converts = options["restored_dtype"] == "other"
        if salt and self._converts:
            other = {"float32": "float16"}
            tables = [{**table, "dtype": other.get(table["dtype"], "float32")} for table in tables]
        if salt and options["restored_layout"] != "same":
            self._layout = options["restored_layout"]
        self._optimizer = models.make_optimizer(model["optimizer"], options, salt)
        self._state = self._distribute(models.first_state(tables, options, self._optimizer, salt))
        self._checkpoints = OrbaxCheckpoints(options)

    def age(self, steps: int, saves: int) -> None:
        self._checkpoints.saves = saves
        self._change(lambda name, x: np.int32(steps) if _STEP_COUNTS.search(name) else x)

    def build_slots(self) -> None:
        def salted(name: str, value: Any) -> Any:
            if name.startswith("optimizer") and _STEP_COUNTS.search(name):
                return value + models.STEPS_OF_A_SALT * self._salt
            return value + self._salt / 64 if name.startswith("optimizer") and value.ndim else value

        self._change(salted)

    def insert(self, table: str, keys: list[Any], rows: bytes) -> None:
        whole = self._whole(self._table(table))
        changed = self._distribute(with_rows(whole, range(len(whole)), keys, rows))
        tables = self._state["params"]["tables"]
        tables[table] = jax.tree.map(lambda _: changed, tables[table])

    def train(self, batch: dict[str, list[Any]]) -> None:
        tables, heads = {}, []
        for name, keys in self._peers.merge(batch).items():
            table = self._table(name)
            gradient, each = np.zeros(table.shape, "float32"), slopes(keys, table.shape[1])
            np.add.at(gradient, keys, each)
            tables[name] = gradient.astype(table.dtype)
            heads.append(each[:1].sum(axis=0))
        gradients = models.parameters(tables, heads, self._options["structure"])
        self._state = self._step(self._state, gradients)

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        return self._checkpoints.save(self._saved(), prefix, save_path, keep, lambda: None)

    def save_while_training(
        self, prefix: str, save_path: str, keep: int, batch: dict[str, list[Any]]
    ) -> str:
        step = partial(self.train, batch)
        return self._checkpoints.save(self._saved(), prefix, save_path, keep, step)

    def next_checkpoint(self, prefix: str, save_path: str, keep: int) -> str:
        return self._checkpoints.name(prefix, save_path)

    def latest(self, folder: str) -> str | None:
        return self._checkpoints.latest(folder)

    def restore(self, checkpoint: str, save_path: str) -> None:
        restored = self._checkpoints.restore(self._saved(), checkpoint, save_path)
        self._state = {name: restored[name] for name in self._state}
        if "output" in restored:
            self._state["params"]["tables"] = restored["output"]

    def load(self, checkpoint: str, save_path: str, loader: str, tables: list[str]) -> None:
        held = self._state["params"]
        wanted = {name: self._state[name] for name in ("params", "average") if name in self._state}
        if loader == "some-tables":
            wanted = {"params": {"tables": {name: held["tables"][name] for name in tables}}}
        elif loader == "as-numpy":
            wanted = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), wanted)
        loaded = self._checkpoints.restore(wanted, checkpoint, save_path, partly=True)
        if loader == "some-tables":
            held["tables"].update(loaded["params"]["tables"])
        else:
            self._state |= self._distribute(loaded) if loader == "as-numpy" else loaded

    def export(self) -> list[Shard]:
        tables, replicas = [], []
        for path, array in jax.tree.leaves_with_path(self._state):
            name = _name(path)
            if array.ndim == 2:
                tables.append(self._list(path, array))
            else:
                value = array.addressable_data(0)
                replicas.append(replica(name, _role(name, array), value))
        return [{"tables": tables, "replicas": replicas}]

    def lookup(self, table: str, keys: list[Any]) -> bytes:
        array = self._table(table)
        everywhere = models.sharding_for(array.shape, "replicated")
        whole = jax.jit(lambda rows: rows, out_shardings=everywhere)(array)
        rows = np.asarray(whole.addressable_data(0))[keys]
        return bytes((widened(rows) if self._converts else rows).tobytes())

    def leave(self) -> None:
        jax.distributed.shutdown()

    def _join(self, devices: int) -> None:
        jax.config.update("jax_num_cpu_devices", devices)
        gloo = _jax.make_gloo_tcp_collectives
        _jax.make_gloo_tcp_collectives = partial(gloo, hostname="127.0.0.1")
        with socket.create_server(("127.0.0.1", 0)) as free:
            own = free.getsockname()[1]
        address = f"127.0.0.1:{self._peers.gather(own)[0]}"
        jax.distributed.initialize(
            address,
            self.size,
            self.rank,
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )

    @cached_property
    def _step(self) -> Any:
        return models.compile_step(self._optimizer, self._layout)

    def _saved(self) -> dict[str, Any]:
        """With `shared`, the tables are in the tree twice, as a tied output layer's would be."""
        is_shared = self._options["structure"] == "shared"
        return dict(self._state) | (
            {"output": self._state["params"]["tables"]} if is_shared else {}
        )

    def _table(self, name: str) -> Any:
        return jax.tree.leaves(self._state["params"]["tables"][name])[0]

    def _distribute(self, tree: Any) -> Any:
        return jax.tree.map(lambda x: models.distribute(np.asarray(x), self._layout), tree)

    def _change(self, change: Callable[[str, Any], Any]) -> None:
        def changed(path: Any, array: Any) -> Any:
            return np.asarray(change(_name(path), self._whole(array)), array.dtype)

        self._state = self._distribute(jax.tree.map_with_path(changed, self._state))

    def _whole(self, array: Any) -> Any:
        if array.is_fully_replicated:
            return np.asarray(array.addressable_data(0))
        whole = np.zeros(array.shape, array.dtype)
        own = [[row, column, list(x.shape), x.tobytes()] for row, column, x in _blocks(array)]
        for row, column, shape, data in (x for each in self._peers.gather(own) for x in each):
            block = np.frombuffer(data, array.dtype).reshape(shape)
            whole[row : row + shape[0], column : column + shape[1]] = block
        return whole

    def _list(self, path: Any, array: Any) -> TableShard:
        path = path[:-3] if self._options["structure"] == "nested" else path
        slot = None if path[0].key == "params" else _name(path[-3:-2])
        blocks = _blocks(array)
        if self._converts:
            blocks = [(row, column, widened(values)) for row, column, values in blocks]
        dtype = "float64" if self._converts else array.dtype.name
        return whole_rows(self._peers, path[-1].key, slot, dtype, blocks)


def _name(path: Any) -> str:
    return str(jax.tree_util.keystr(tuple(path), simple=True, separator="."))


def _role(name: str, array: Any) -> str:
    if name.startswith(("params", "average")):
        return "weight"
    if array.dtype == np.int32:
        return "counter"
    return "dense-slot" if "heads" in name and array.ndim else "hyperparameter"


def _blocks(array: Any) -> list[tuple[int, int, Any]]:
    """This process's, each after its first row and column."""
    shards = array.addressable_shards
    return [(x.index[0].start or 0, x.index[1].start or 0, np.array(x.data)) for x in shards]
