"""Digests the arrays that a step is given."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from shardproof._observer.records import Batch
from shardproof._observer.search import attributes_of
from shardproof._observer.summaries import array_from, first_cells, is_array
from shardproof._state.digest import row_digests, total
from shardproof._state.dtypes import Array

# Every step pays for this, so it reads only a sample. Other data would show in the next weights.
_MOST_SAMPLES = 256
_MOST_CELLS = 1024  # Of each sample.
_MOST_ARRAYS = 256
_LISTED_SAMPLES = 64
_DEEPEST = 5


def batch_of(inputs: Any) -> Batch | None:
    batch, samples = Batch([], [], []), None
    for _, each in zip(range(_MOST_ARRAYS), arrays_in(inputs)):
        # What has a gradient comes from the model, and not from the data.
        if getattr(each, "grad_fn", None) is not None or not (sampled := _sampled(each)):
            continue
        cells, dtype = sampled
        own = row_digests(np.full(len(cells), len(batch.digests)), cells)
        batch.digests.append(total(row_digests(np.arange(len(own)), own[:, None]).tolist()))
        batch.shown.append(first_cells(cells, dtype))
        if samples is None or len(own) == len(samples):
            samples = own if samples is None else samples + own
    return None if samples is None else batch._replace(samples=samples[:_LISTED_SAMPLES].tolist())


def arrays_in(value: Any, depth: int = 0) -> Iterator[Any]:
    if is_array(value):
        yield value
    elif depth < _DEEPEST and not callable(value):  # A model may be an argument too.
        if isinstance(value, Mapping):
            children = [value[key] for key in sorted(value, key=str)]
        elif isinstance(value, (list, tuple)):
            children = list(value[:_MOST_ARRAYS])
        else:
            children = list(attributes_of(value).values())
        for child in children[:_MOST_ARRAYS]:
            yield from arrays_in(child, depth + 1)


def _sampled(value: Any) -> tuple[Array, str] | None:
    """Returns a row of cells for each sample."""
    is_irregular = getattr(value, "is_nested", False) or getattr(value, "is_sparse", False)
    if is_irregular or str(value.dtype) == "object" or not hasattr(value, "__getitem__"):
        return None
    if hasattr(value, "requires_grad") and value.ndim > 1 and not hasattr(value, "device_mesh"):
        rows = value[:_MOST_SAMPLES].flatten(1)  # The sample is taken on the tensor's device.
        value = rows[:, :: 1 + rows.shape[1] // _MOST_CELLS]
    array = array_from(value)
    if not array.pieces or not array.size:
        return None
    piece = array.pieces[0]
    box = [slice(0, size) for size in piece.shape]
    box[:1] = [slice(0, min(size, _MOST_SAMPLES)) for size in piece.shape[:1]]
    cells = np.atleast_1d(piece.read(tuple(box)))
    cells = cells.reshape(len(cells), -1)
    return np.ascontiguousarray(cells[:, :: 1 + cells.shape[1] // _MOST_CELLS]), array.dtype
