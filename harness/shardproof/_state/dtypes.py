"""The dtypes of state. Each element, called a cell, is held and compared as its bytes."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardproof._state.strings import VALUE_BYTES, pack_strings, unpack_strings

Array = NDArray[Any]
_NUMBER_SIZES = {
    **{f"{kind}{bits}": bits // 8 for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": bits // 8 for bits in (16, 32, 64)},
    **{f"float8_{kind}": 1 for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
    "bfloat16": 2,
    "complex64": 8,
    "complex128": 16,
    "bool": 1,
}
_OTHER_SIZES = {"string": VALUE_BYTES, "complex32": 4, "bits16": 2}


def is_float(dtype: str) -> bool:
    """Tells whether values of the dtype can be trained."""
    return "float" in dtype


def is_number(dtype: str) -> bool:
    return dtype in _NUMBER_SIZES


def cell_size(dtype: str) -> int:
    """An array of a dtype that is not known here, such as a packed one, has cells of one byte."""
    return _NUMBER_SIZES.get(dtype) or _OTHER_SIZES.get(dtype, 1)


def cell_type(size: int) -> np.dtype[Any]:
    """Returns a NumPy dtype in which cells of this size compare by their bits."""
    return np.dtype(f"<u{size}" if size in (1, 2, 4, 8) else f"V{size}")


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    return np.dtype(dtype if _home_of(dtype) is np else getattr(_home_of(dtype), dtype))


def float_info(dtype: str) -> Any:
    return _home_of(dtype).finfo(numpy_dtype(dtype))


def as_numbers(cells: Array, dtype: str) -> Array | None:
    return cells.view(numpy_dtype(dtype)) if is_number(dtype) else None


def as_floats(cells: Array, dtype: str) -> Array | None:
    """Returns floats in a type with which NumPy computes quickly."""
    if dtype == "bfloat16":  # It is the upper half of a float32, so ml_dtypes is not needed.
        return np.asarray(np.left_shift(cells.view("<u2"), 16, dtype="u4")).view("f4")
    numbers = as_numbers(cells, dtype) if is_float(dtype) else None
    return numbers.astype("f4") if numbers is not None and numbers.itemsize < 4 else numbers


def string_cells(strings: Iterable[bytes]) -> Array:
    return np.frombuffer(pack_strings(strings), cell_type(VALUE_BYTES))


def show_cells(content: bytes, dtype: str) -> tuple[list[str], list[str]]:
    """Returns each cell as a value, and as bits."""
    if dtype == "string":
        strings = unpack_strings(content)
        return [repr(each)[1:] for each in strings], [f"0x{each.hex()}" for each in strings]
    cells = np.frombuffer(content, cell_type(cell_size(dtype)))
    bits = [f"0x{cell.tobytes()[::-1].hex()}" for cell in cells]
    if dtype == "bfloat16":
        return [f"{each:g}" for each in np.asarray(as_floats(cells, dtype))], bits
    numbers = as_numbers(cells, dtype)
    return list(map(str, cells if numbers is None else numbers)), bits


def reads_as(stored: bytes, read: bytes, dtype: str) -> bool:
    """Tells whether `read` is `stored`, or `stored` added to zero.

    Layers assemble rows from several ranks by adding them to zeros, with or without a restore.
    That turns -0.0 and subnormals into zero and may rewrite a NaN, and changes nothing else.
    """
    if stored == read or len(stored) != len(read) or not is_float(dtype):
        return stored == read
    before, after = (np.frombuffer(each, numpy_dtype(dtype)) for each in (stored, read))
    bits = f"<u{before.itemsize}"
    with np.errstate(invalid="ignore"):
        flushed = (np.abs(before) < float_info(dtype).smallest_normal) & (after == 0)
        still_nan = np.isnan(before) & np.isnan(after)
    return bool(np.all((before.view(bits) == after.view(bits)) | flushed | still_nan))


def _home_of(dtype: str) -> ModuleType:
    """ml_dtypes takes half a second to import, which most commands need not pay."""
    return importlib.import_module("ml_dtypes") if dtype.startswith(("bfloat", "float8")) else np
