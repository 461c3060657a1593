"""These strategies draw keys and rows, for tests that build their own models."""

from typing import Any

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from shardproof._cases.case import KEY_RANGES, Table
from shardproof._cases.rows import awkward_rows
from shardproof._cases.steps import Key
from shardproof._cases.strategies.keys import key_sets
from shardproof._state.dtypes import numpy_dtype


@st.composite
def keys(draw: st.DrawFn, dtype: str = "int64", min_size: int = 1, max_size: int = 40) -> list[Key]:
    """Draws a list of distinct keys of the dtype `int64`, `int32` or `string`.

    Integers may be sequential, negative, hashed, extreme, or all for one rank. Strings may be
    short, long, empty or not ASCII.
    """
    if dtype not in (*KEY_RANGES, "string"):
        raise ValueError(f"keys are int64, int32 or string, not {dtype!r}")
    return list(draw(key_sets(dtype, draw(st.integers(min_size, max_size)), mixed=False)))


@st.composite
def rows(draw: st.DrawFn, count: int = 8, dim: int = 4, dtype: str = "float32") -> NDArray[Any]:
    """Draws an array of `count` rows and `dim` columns, of any numeric dtype.

    Its floats include -0.0, infinities, subnormals and NaNs with payloads, which any arithmetic
    or conversion would alter. So put the rows into a table, but do not train them.
    """
    table = Table(name=str(draw(st.integers(0, 2**32))), dim=dim, dtype=dtype)
    cells = np.frombuffer(awkward_rows(table, range(count)), numpy_dtype(dtype))
    return cells.reshape(count, dim).copy()
