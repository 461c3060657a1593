"""What the driver knows about the dtypes of rows."""

import importlib
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from shardproof._rank.cells import STRING_CELL, unpack_strings


def is_float(dtype: str) -> bool:
    """Only these train."""
    return "float" in dtype


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    return np.dtype(dtype if _home_of(dtype) is np else getattr(_home_of(dtype), dtype))


def float_info(dtype: str) -> Any:
    return _home_of(dtype).finfo(numpy_dtype(dtype))


def _home_of(dtype: str) -> ModuleType:
    """ml_dtypes takes half a second to import, which most commands need not pay."""
    return importlib.import_module("ml_dtypes") if dtype.startswith(("bfloat", "float8")) else np


@cache
def cell_size(dtype: str) -> int:
    return STRING_CELL if dtype == "string" else numpy_dtype(dtype).itemsize


def show_cells(cells: bytes, dtype: str) -> tuple[list[str], list[str]]:
    """Each cell as a value, and as bits."""
    if dtype == "string":
        strings = unpack_strings(cells)
        return [repr(each)[1:] for each in strings], [f"0x{each.hex()}" for each in strings]
    numbers, size = np.frombuffer(cells, numpy_dtype(dtype)), cell_size(dtype)
    bits = [f"0x{cell:0{2 * size}x}" for cell in numbers.view(f"<u{size}").tolist()]
    return list(map(str, numbers)), bits
