"""Finds the tables and slots of anyone's TFRA Keras model. It imports only NumPy."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from shardproof._systems.own_models.keras_state import is_table, is_window, variables_of


class LiveTable(NamedTuple):
    name: str
    slot: str | None
    params: Any  # The `de.Variable`.
    is_sharded: bool  # Over Horovod's ranks. Otherwise each rank has all of it.


def live_tables(model: Any, optimizer: Any) -> list[LiveTable]:
    exchanged = {id(layer.params) for layer in all_to_all_layers(model)}
    holders = [model, *getattr(model, "submodules", ()), *model.variables]
    held = (value for holder in holders for value in getattr(holder, "__dict__", {}).values())
    own = {id(each): each for each in held if is_table(each)}
    slots = [each.params for each in variables_of(optimizer) if is_window(each)]
    found = []
    for params in (each for each in own.values() if not any(each is slot for slot in slots)):
        name = params.name.removesuffix("-parameter")
        saver = getattr(params, "saveable", None)
        is_sharded = id(params) in exchanged or (getattr(saver, "proc_size", None) or 1) > 1
        found.append(LiveTable(name, None, params, is_sharded))
        if params.restrict_policy:
            found.append(
                LiveTable(name, "restrict-policy", params.restrict_policy.status, is_sharded)
            )
    tables = [each for each in found if each.slot is None]
    for params in {id(each): each for each in slots}.values():
        owners = [each for each in tables if params.name.startswith(f"{each.params.name}/")]
        if not owners:
            raise ValueError(f"the optimizer's slot {params.name!r} is of no table in the model")
        owner = max(owners, key=lambda each: len(each.name))
        found.append(owner._replace(slot=params.name.rpartition("/")[2], params=params))
    return found


def required_tables(model: Any, optimizer: Any) -> list[LiveTable]:
    """A plain Keras model has none."""
    if (tables := live_tables(model, optimizer)) or (model.built and model.weights):
        return tables
    raise ValueError("the model has no table or weight; if it makes its layers late, call it first")


def running_horovod() -> Any:
    """The module, if the job has initialised it."""
    hvd = sys.modules.get("horovod.tensorflow")
    return hvd if hvd and hvd.is_initialized() else None


def all_to_all_layers(model: Any) -> list[Any]:
    return [
        layer
        for layer in [model, *getattr(model, "submodules", ())]
        if any(each.__name__ == "HvdAllToAllEmbedding" for each in type(layer).__mro__)
    ]


def shards_of(table: LiveTable) -> Iterator[tuple[Any, Any]]:
    """The keys and rows on each of this rank's devices."""
    for shard in table.params.tables:
        keys, rows = shard.export()
        yield keys.numpy(), rows.numpy()


def misplaced(table: LiveTable, device: int, keys: Any, rank: int, size: int) -> Any:
    """Those of the keys that the table would not look for here."""
    params = table.params
    wrong = params.partition_fn(keys, len(params.tables)).numpy() != device
    if table.is_sharded:
        wrong |= params.partition_fn(keys, size).numpy() != rank
    return keys[wrong]
