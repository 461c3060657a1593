"""Checks the shape of an adapter and of what its methods return."""

from __future__ import annotations

import inspect
from typing import Any

_ROLES = ("weight", "dense-slot", "counter", "hyperparameter", "other")
_TABLE = {"table": str, "slot": (str, type(None)), "dtype": str, "keys": list, "rows": bytes}
_REPLICA = {"name": str, "role": str, "dtype": str, "value": bytes}
_RESULTS: dict[str, tuple[Any, str]] = {
    "save": (str, "the checkpoint's path as a string"),
    "save_while_training": (str, "the checkpoint's path as a string"),
    "next_checkpoint": (str, "the checkpoint's path as a string"),
    "latest": ((str, type(None)), "a path as a string, or None"),
    "lookup": (bytes, "the rows as bytes"),
    "export": (list, "a list of shards"),
    "read_index": (dict, "an Index"),
    "describe": (list, "a list"),
    "is_distributed": (bool, "True or False"),
    "unreachable_rows": (list, "a list"),
    "store_state": (list, "a list"),
}


def parameters_of(adapter: type) -> dict[str, list[str] | None]:
    """Lists the parameters of each public method. None stands for any."""
    methods: dict[str, list[str] | None] = {}
    for name, method in inspect.getmembers(adapter, inspect.isfunction):
        parameters = list(inspect.signature(method).parameters.values())
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        if not name.startswith("_"):
            methods[name] = None if takes_any else [x.name for x in parameters if x.name != "self"]
    return methods


def checked(method: str, result: Any) -> Any:
    """Returns what the driver needs of the result."""
    if method not in _RESULTS:
        return None
    kind, words = _RESULTS[method]
    if not isinstance(result, kind):
        raise TypeError(f"the adapter's {method} must return {words}, not {type(result).__name__}")
    for shard in result if method == "export" else ():
        _check_fields(shard, {"tables": list, "replicas": list}, "a shard")
        for table in shard["tables"]:
            _check_fields(table, _TABLE, "a table")
            keys, size = table["keys"], len(table["rows"])
            if {type(key) for key in keys} - {int, str} or (size % len(keys) if keys else size):
                raise TypeError("the adapter's export must list a row for each int or str key")
            if keys and not size:
                raise TypeError("the adapter's export lists keys without rows")
        for replica in shard["replicas"]:
            _check_fields(replica, _REPLICA, "a replica")
            if replica["role"] not in _ROLES:
                raise TypeError(f"the adapter's export must give a replica a role of {_ROLES}")
    return result


def _check_fields(record: Any, fields: dict[str, Any], what: str) -> None:
    for name, kind in fields.items():
        if not isinstance(record, dict) or not isinstance(record.get(name, ...), kind):
            raise TypeError(f"in the adapter's export, {what} lacks {name!r} or has the wrong type")
