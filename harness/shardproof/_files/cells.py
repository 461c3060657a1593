"""The dtypes of stored arrays. Each element, or cell, is read and compared as its bytes."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from shardproof._files.files import Array
from shardproof._rank.string_keys import STRING_BYTES, string_cell, string_of
from shardproof._state.dtypes import numpy_dtype

_WIDTHS = {
    **{f"{kind}{bits}": bits // 8 for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": bits // 8 for bits in (16, 32, 64)},
    **{f"float8_{kind}": 1 for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
    "bfloat16": 2,
    "complex64": 8,
    "complex128": 16,
    "bool": 1,
}
_OPAQUE_WIDTHS = {"string": STRING_BYTES, "complex32": 4, "bits16": 2}


def width_of(dtype: str) -> int:
    """An array of a dtype that is not known here, such as a packed one, has cells of one byte."""
    return _WIDTHS.get(dtype) or _OPAQUE_WIDTHS.get(dtype, 1)


def cell_type(width: int) -> np.dtype[Any]:
    return np.dtype(f"<u{width}" if width in (1, 2, 4, 8) else f"V{width}")


def as_numbers(cells: Array, dtype: str) -> Array | None:
    return cells.view(numpy_dtype(dtype)) if dtype in _WIDTHS else None


def as_floats(cells: Array, dtype: str) -> Array | None:
    """In a type that NumPy computes with quickly."""
    numbers = as_numbers(cells, dtype) if "float" in dtype else None
    return numbers.astype("f4") if numbers is not None and numbers.itemsize < 4 else numbers


def string_cells(strings: Iterable[bytes]) -> Array:
    return np.frombuffer(b"".join(map(string_cell, strings)), cell_type(STRING_BYTES))


def show(cells: Array, dtype: str) -> dict[str, list[str]]:
    """Each cell as a value, and as bits."""
    each_cell = [cell.tobytes() for cell in cells]
    if dtype == "string":
        values = [repr(string_of(cell)) for cell in each_cell]
    else:
        numbers = as_numbers(cells, dtype)
        values = list(map(str, cells if numbers is None else numbers))
    return {"numbers": values, "bits": [f"0x{cell[::-1].hex()}" for cell in each_cell]}
