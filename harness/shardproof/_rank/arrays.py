"""NumPy arrays as an adapter takes and lists them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardproof._rank.adapter import Replica, TableShard


def head_weights(index: int, dim: int, salt: int) -> tuple[Any, Any]:
    """The first kernel and bias of the dense layer on a table."""
    values = np.random.default_rng([salt, index]).uniform(0.25, 1, dim + 1).astype("float32") / dim
    return values[:dim, None], values[dim:]


def initial_rows(table: dict[str, Any], index: int, salt: int) -> Any:
    """Returns the first rows of a table of fixed size."""
    source = np.random.default_rng([salt, index, 1])
    return source.uniform(-1, 1, (table["rows"], table["dim"])).astype(table["dtype"])


def with_rows(part: Any, own_keys: Sequence[int], keys: Sequence[int], rows: bytes) -> Any:
    """A copy of `part`, which holds `own_keys`, with those of the rows that belong in it."""
    changed = np.array(part)
    places = {key: place for place, key in enumerate(own_keys)}
    for key, row in zip(keys, np.frombuffer(rows, changed.dtype).reshape(-1, changed.shape[1])):
        if key in places:
            changed[places[key]] = row
    return changed


def table_shard(table: str, slot: str | None, keys: Sequence[int], rows: Any) -> TableShard:
    """Makes a `TableShard` of an array that has a row for each key."""
    return {
        "table": table,
        "slot": slot,
        "dtype": rows.dtype.name,
        "keys": [int(key) for key in keys],
        "rows": rows.tobytes(),
    }


def replica(name: str, role: str, value: Any) -> Replica:
    """Makes a `Replica` of an array. Its role is `weight`, `dense-slot`, `counter` or the like."""
    value = np.asarray(value)
    return {"name": name, "role": role, "dtype": value.dtype.name, "value": value.tobytes()}


def widened(rows: Any) -> Any:
    """Casts to float64, with one pattern for every NaN, so that two dtypes can be compared."""
    with np.errstate(invalid="ignore"):
        return np.where(np.isnan(rows), np.nan, rows.astype("float64"))


def slopes(keys: Sequence[int], dim: int) -> Any:
    """A gradient for each key's row, with so few bits that no sum over ranks has to round."""
    numbers = np.add.outer(np.array(keys, int) * 37, np.arange(dim) * 11) % 251
    return ((1 + numbers / 1024) / 8).astype("float32")
