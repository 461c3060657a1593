"""Reads all state of a live Keras 2 or Keras 3 model, with any tables of TFRA in it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np

from shardproof._live import old_fingerprints, tfra_tables
from shardproof._live.job import LivePart, whole_array
from shardproof._live.keras_addresses import addresses_of_variables
from shardproof._live.tfra_tables import LiveTable, is_window, variables_of
from shardproof._rank import arrays
from shardproof._rank.adapter import Replica, Shard
from shardproof._state.digest import digest_of_rows
from shardproof._state.dtypes import cell_size, string_cells
from shardproof._state.state import Address, HeldShard, KeyedRows, Part, Variable
from shardproof._state.strings import KEY_BYTES, key_cell


class KerasModel:
    def __init__(self, model: Any, optimizer: Any) -> None:
        self._model = model
        self._optimizer = getattr(model, "optimizer", None) if optimizer is None else optimizer
        self._hvd = hvd = tfra_tables.running_horovod()
        self.rank: int = hvd.rank() if hvd else 0
        self.size: int = hvd.size() if hvd else 1

    def gather(self, value: Any) -> list[Any]:
        return list(self._hvd.allgather_object(value, name="shardproof")) if self._hvd else [value]

    def tables(self) -> list[LiveTable]:
        model = self._model
        if (tables := tfra_tables.live_tables(model, self._optimizer)) or (
            model.built and model.weights
        ):
            return tables
        raise ValueError(
            "the model has no table or weight; if it makes its layers late, call it first"
        )

    def variables(self) -> list[tuple[str, str, Any]]:
        return list(dense_variables(self._model, self._optimizer))

    def parts(self) -> Iterator[LivePart]:
        yield from (table_part(each, self.rank, self.size) for each in self.tables())
        for name, number in hyperparameters(self._optimizer).items():
            contents = Variable.of(whole_array(np.float32(number)))
            yield LivePart(Part("hyperparameter", name), contents, "same")
        for role, name, variable in self.variables():
            contents = Variable.of(whole_array(variable.numpy()))
            # Ranks may each keep their own moving averages, of which a checkpoint holds rank 0's.
            is_local = role == "weight" and not variable.trainable
            yield LivePart(Part(role, name), contents, "first" if is_local else "same")

    def addresses(self) -> dict[Part, Address]:
        tables = self.tables()
        numbers = list(hyperparameters(self._optimizer))
        found = addresses_of_variables(
            self._model, self._optimizer, self.variables(), numbers, bool(tables)
        )
        for table in tables:
            found[Part.of_table(table.name, table.slot)] = {
                "in_files": table.params.name.replace("/", "_")
            }
        return found

    def shard(self, has_trained: bool, as_tables: Sequence[str] = ()) -> Shard:
        """Lists this rank's state as an adapter does, with the weights `as_tables` row by row."""
        tables = [
            tfra_tables.table_shard(each.name, each.slot, each.params, keys, rows)
            for each in self.tables()
            if each.is_sharded or self.rank == 0
            for keys, rows in tfra_tables.shards_of(each)
        ]
        numbers = hyperparameters(self._optimizer).items()
        replicas = [arrays.replica(name, "hyperparameter", np.float32(x)) for name, x in numbers]
        for role, name, variable in self.variables():
            value = variable.numpy()
            if self._hvd and has_trained and role == "weight" and not variable.trainable:
                value = self._hvd.broadcast_object(value)
            if name in as_tables:
                tables.append(arrays.table_shard(name, None, range(len(value)), value))
            else:
                array = whole_array(value)
                replicas.append(
                    Replica(name=name, role=role, dtype=array.dtype, value=array.tobytes())
                )
        return {"tables": tables, "replicas": replicas}

    def for_a_snapshot(self) -> tuple[Shard, list[tuple[str, str | None, Any]]]:
        shard, strays = self.shard(has_trained=True), []
        for table in self.tables():
            held = []
            for device, (keys, rows) in enumerate(tfra_tables.shards_of(table)):
                listed = tfra_tables.table_shard(table.name, table.slot, table.params, keys, rows)
                wrong = np.isin(
                    keys, tfra_tables.misplaced(table, device, keys, self.rank, self.size)
                )
                strays += [
                    (table.name, table.slot, listed["keys"][x]) for x in np.flatnonzero(wrong)
                ]
                held.append(HeldShard.of(self.rank, listed["keys"], listed["rows"]))
            if not table.is_sharded:  # Every rank has all of it, and rank 0 has listed its rows.
                name = f"a digest of each rank's copy of {table.name} {table.slot or ''}".strip()
                digest = digest_of_rows(KeyedRows(table.params.value_dtype.name, held))
                shard["replicas"].append(arrays.replica(name, "weight", np.uint64(digest)))
        return shard, strays

    def old_summaries(self) -> dict[str, str]:
        numbers = hyperparameters(self._optimizer)
        return old_fingerprints.of_keras(self, self.tables(), self.variables(), numbers)


def table_part(table: LiveTable, rank: int, size: int) -> LivePart:
    params, shards, misplaced = table.params, [], 0
    row_bytes = params.dim * cell_size(params.value_dtype.name)
    for device, (keys, rows) in enumerate(tfra_tables.shards_of(table)):
        misplaced += len(tfra_tables.misplaced(table, device, keys, rank, size))
        if keys.dtype == object:
            keys = np.array(list(map(key_cell, keys)), f"S{KEY_BYTES}")
        cells = string_cells(rows.ravel()) if rows.dtype == object else rows.ravel()
        shards.append(HeldShard(rank, keys, cells.view("u1").reshape(len(keys), row_bytes)))
    contents = KeyedRows(params.value_dtype.name, shards, params.key_dtype.name)
    part = Part.of_table(table.name, table.slot)
    return LivePart(part, contents, "split" if table.is_sharded else "same", row_bytes, misplaced)


def dense_variables(model: Any, optimizer: Any) -> Iterator[tuple[str, str, Any]]:
    """Yields each one's role, name and object.

    Keras numbers its own names by what else was made, so these go by the variables' places.
    """
    windows = [each for each in model.weights if is_window(each)]
    scratch = {id(getattr(each, name, None)) for each in windows for name in ("ids", "exists")}
    weights = [each for each in model.weights if not is_window(each) and id(each) not in scratch]
    for place, weight in enumerate(weights):
        name = f"{place}:{weight.name.removesuffix(':0').rpartition('/')[2]}"
        yield "weight", name, weight
        for slot in optimizer.get_slot_names() if hasattr(optimizer, "get_slot_names") else ():
            try:
                yield "dense-slot", f"{name}/{slot}", optimizer.get_slot(weight, slot)
            except KeyError:
                continue
    if optimizer is not None:
        yield "counter", "iterations", optimizer.iterations
    if not hasattr(optimizer, "get_slot_names"):  # The new family keeps its slots in order.
        others = (x for x in variables_of(optimizer) if x is not optimizer.iterations)
        for place, variable in enumerate(x for x in others if not is_window(x)):
            yield "dense-slot", str(place), variable


def hyperparameters(optimizer: Any) -> dict[str, float]:
    """Returns the numbers of its configuration. A schedule is code, which the step count drives."""
    try:
        config = optimizer.get_config()
    except (AttributeError, NotImplementedError):
        return {}
    numbers = {k: v for k, v in config.items() if isinstance(v, Real) and not isinstance(v, bool)}
    # Keras holds one as a Python float until it makes a float32 variable of it.
    return {name: float(np.float32(float(value))) for name, value in numbers.items()}
