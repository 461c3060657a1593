"""What the driver knows about the dtypes of rows."""

from typing import Any

import ml_dtypes  # Importing it teaches NumPy bfloat16.
import numpy as np

from shardproof._worker.cells import STRING_CELL, unpack_strings


def is_float(dtype: str) -> bool:
    """Only these train."""
    return "float" in dtype


def float_info(dtype: str) -> Any:
    return ml_dtypes.finfo(np.dtype(dtype))  # type: ignore[no-untyped-call]


def cell_size(dtype: str) -> int:
    return STRING_CELL if dtype == "string" else np.dtype(dtype).itemsize


def show_cells(cells: bytes, dtype: str) -> tuple[list[str], list[str]]:
    """Each cell as a value, and as bits."""
    if dtype == "string":
        strings = unpack_strings(cells)
        return [repr(each)[1:] for each in strings], [f"0x{each.hex()}" for each in strings]
    numbers, size = np.frombuffer(cells, dtype), cell_size(dtype)
    bits = [f"0x{cell:0{2 * size}x}" for cell in numbers.view(f"<u{size}").tolist()]
    return list(map(str, numbers)), bits
