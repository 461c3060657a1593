"""Finds the tables and slots of anyone's TFRA Keras model. It imports only NumPy."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from shardproof._rank.adapter import TableShard
from shardproof._state.strings import pack_strings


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


def running_horovod() -> Any:
    """Returns the module, if the job has initialised it."""
    hvd = sys.modules.get("horovod.tensorflow")
    return hvd if hvd and hvd.is_initialized() else None


def all_to_all_layers(model: Any) -> list[Any]:
    return [
        layer
        for layer in [model, *getattr(model, "submodules", ())]
        if any(each.__name__ == "HvdAllToAllEmbedding" for each in type(layer).__mro__)
    ]


def shards_of(table: LiveTable) -> Iterator[tuple[Any, Any]]:
    """Yields the keys and rows on each of this rank's devices."""
    for shard in table.params.tables:
        keys, rows = shard.export()
        yield keys.numpy(), rows.numpy()


def misplaced(table: LiveTable, device: int, keys: Any, rank: int, size: int) -> Any:
    """Returns those of the keys that the table would not look for here."""
    params = table.params
    wrong = params.partition_fn(keys, len(params.tables)).numpy() != device
    if table.is_sharded:
        wrong |= params.partition_fn(keys, size).numpy() != rank
    return keys[wrong]


def table_shard(table: str, slot: str | None, params: Any, keys: Any, rows: Any) -> TableShard:
    is_text = keys.dtype == object
    return {
        "table": table,
        "slot": slot,
        "dtype": params.value_dtype.name,
        "keys": [key.decode(errors="backslashreplace") for key in keys]
        if is_text
        else keys.tolist(),
        "rows": row_bytes(rows),
    }


def row_bytes(rows: Any) -> bytes:
    return pack_strings(rows.ravel()) if rows.dtype == object else bytes(rows.tobytes())


def variables_of(optimizer: Any) -> list[Any]:
    variables = getattr(optimizer, "variables", [])
    return list(variables() if callable(variables) else variables)


def is_table(value: Any) -> bool:
    """Tells whether it is one of TFRA's."""
    return all(hasattr(type(value), name) for name in ("tables", "upsert", "lookup"))


def is_window(variable: Any) -> bool:
    """Tells whether it is the variable through which TFRA trains a batch's rows."""
    return is_table(getattr(variable, "params", None))
