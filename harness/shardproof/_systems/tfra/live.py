"""Finds the tables, slots and variables of anyone's TFRA Keras model. It imports only NumPy."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from numbers import Real
from typing import Any, NamedTuple

import numpy as np


class LiveTable(NamedTuple):
    name: str
    slot: str | None
    params: Any  # The `de.Variable`.
    is_sharded: bool  # Over Horovod's ranks. Otherwise each rank has all of it.


def live_tables(model: Any, optimizer: Any) -> list[LiveTable]:
    exchanged = {id(layer.params) for layer in all_to_all_layers(model)}
    holders = [model, *model.submodules, *model.variables]
    held = (value for holder in holders for value in getattr(holder, "__dict__", {}).values())
    own = {id(each): each for each in held if _is_table(each)}
    slots = [each.params for each in _variables(optimizer) if _is_window(each)]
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
    if tables := live_tables(model, optimizer):
        return tables
    raise ValueError("the model has no TFRA table; if it makes its layers late, call it first")


def running_horovod() -> Any:
    """The module, if the job has initialised it."""
    hvd = sys.modules.get("horovod.tensorflow")
    return hvd if hvd and hvd.is_initialized() else None


def all_to_all_layers(model: Any) -> list[Any]:
    return [
        layer
        for layer in [model, *model.submodules]
        if any(each.__name__ == "HvdAllToAllEmbedding" for each in type(layer).__mro__)
    ]


def dense_variables(model: Any, optimizer: Any) -> Iterator[tuple[str, str, Any]]:
    """Each with its role and name. Keras numbers names by what else was made, so places count."""
    windows = [each for each in model.weights if _is_window(each)]
    scratch = {id(getattr(each, name, None)) for each in windows for name in ("ids", "exists")}
    weights = [each for each in model.weights if not _is_window(each) and id(each) not in scratch]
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
        others = (x for x in _variables(optimizer) if x is not optimizer.iterations)
        for place, variable in enumerate(x for x in others if not _is_window(x)):
            yield "dense-slot", str(place), variable


def hyperparameters(optimizer: Any) -> dict[str, float]:
    """The numbers of its configuration. A schedule is code, and depends on the step count alone."""
    try:
        config = optimizer.get_config()
    except (AttributeError, NotImplementedError):
        return {}
    numbers = {k: v for k, v in config.items() if isinstance(v, Real) and not isinstance(v, bool)}
    # Keras holds one as a Python float until it makes a float32 variable of it.
    return {name: float(np.float32(float(value))) for name, value in numbers.items()}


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


def _variables(optimizer: Any) -> list[Any]:
    variables = getattr(optimizer, "variables", [])
    return list(variables() if callable(variables) else variables)


def _is_table(value: Any) -> bool:
    return all(hasattr(type(value), name) for name in ("tables", "upsert", "lookup"))


def _is_window(variable: Any) -> bool:
    """The variable through which a batch's rows are trained."""
    return _is_table(getattr(variable, "params", None))
