"""Turns the live parts of a job into the short records that the driver compares."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from shardproof._live.job import whole_array
from shardproof._live.python_values import PythonValues
from shardproof._observer.records import SeenValue
from shardproof._state.arrays import DenseArray
from shardproof._state.digest import DigestedRows, runs_of_piece, runs_of_table, total
from shardproof._state.dtypes import Array, cell_size, show_cells
from shardproof._state.exchange import in_file
from shardproof._state.fingerprints import (
    TableSummary,
    layout_of,
    summary_of_number,
    summary_of_text,
)
from shardproof._state.state import KeyedRows

_SHOWN_CELLS = 3


class Summariser:
    """Its summaries are those of a fingerprint, so the driver can look for them in a checkpoint."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def text(self, name: str, role: str, text: str) -> SeenValue:
        return SeenValue(name, name, role, summary_of_text(text), summary_of_text(text))

    def array(self, name: str, role: str, array: DenseArray, by_rows: bool = False) -> SeenValue:
        if number := summary_of_number(array):
            return SeenValue(name, name, role, number, number.partition(" ")[2], array.size)
        pieces, rows, shown = [], [], ""
        for piece in array.pieces:
            digests = []
            for run in runs_of_piece(piece, array.grid, array.dtype):
                digests.append(run.digest)
                shown = shown or first_cells(run.cells, array.dtype)
                rows += [self._stored(run, piece.start)] if by_rows else []
            pieces.append((piece.start, math.prod(piece.shape), total(digests)))
        summary = f"{layout_of(array)}, {total(digest for *_, digest in pieces):016x}"
        size = sum(cells for _, cells, _ in pieces) * cell_size(array.dtype)
        share = None if size == array.size else (layout_of(array), math.prod(array.grid), pieces)
        return SeenValue(name, name, role, summary, shown or "[]", size, share, rows)

    def table(self, name: str, role: str, table: KeyedRows, row_bytes: int) -> SeenValue:
        runs = [(run.digest, self._stored(run)) for run in runs_of_table(table)]
        digest, rows = total(digest for digest, _ in runs), [path for _, path in runs]
        summary = TableSummary.of(table, row_bytes).with_digest(digest)
        shown = f"{table.rows:,} rows"
        return SeenValue(name, name, role, summary, shown, table.size, None, rows)

    def tree(self, name: str, role: str, root: Any) -> list[SeenValue]:
        """Lists whatever a Python value holds."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            leaves = list(PythonValues(is_array, lambda _: False).leaves(name, root))
        return [
            self.array(x.name, role, array_from(x.value))
            if x.text is None
            else self.text(x.name, role, x.text)
            for x in leaves
        ]

    def _stored(self, run: DigestedRows, start: tuple[int, ...] = ()) -> str:
        """The column tells the pieces of a row that was cut from the copies of a whole row."""
        fields = [("key", run.keys.dtype), ("column", "i4"), ("digest", "u8")]
        rows = np.empty(len(run.keys), fields)
        rows["key"], rows["column"], rows["digest"] = run.keys, sum(start[1:]), run.digests
        return in_file(self._folder, rows)


def is_array(value: Any) -> bool:
    """Tells whether it is an array or a variable of any framework."""
    kind = type(value)
    return hasattr(kind, "shape") and (hasattr(kind, "__array__") or hasattr(kind, "numpy"))


def array_from(value: Any) -> DenseArray:
    if hasattr(value, "requires_grad"):
        from shardproof._live.torch_tensors import array_of  # It imports PyTorch.

        return array_of(value)
    if hasattr(value, "addressable_shards"):
        from shardproof._live.jax_arrays import array_of_jax  # It imports JAX.

        return array_of_jax(value)
    return whole_array(value.numpy() if hasattr(value, "numpy") else value)


def marked(
    values: Iterable[SeenValue], applies: Callable[[SeenValue], bool], **flags: Any
) -> list[SeenValue]:
    return [each._replace(**flags) if applies(each) else each for each in values]


def first_cells(cells: Array, dtype: str) -> str:
    first = cells.reshape(-1)[:_SHOWN_CELLS]
    if dtype == "bfloat16":  # The job may lack ml_dtypes.
        first, dtype = first.astype("u4") << 16, "float32"
    numbers = show_cells(first.tobytes(), "bytes" if dtype.startswith("float8") else dtype)[0]
    return f"[{', '.join(numbers)}{', ...' if cells.size > _SHOWN_CELLS else ''}]"
