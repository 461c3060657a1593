"""How a rank hands its dense variables to `verify`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, TypedDict


class Stored(TypedDict):
    """A live variable, whose bytes are in a file, and the ways to find it in a checkpoint."""

    name: str
    role: str
    group: str  # The variables of a group, such as the model's, lie together in a checkpoint.
    dtype: str
    shape: list[int]
    file: str
    text: str | None  # The repr of a plain value, which is compared in place of the file.
    endings: list[str]  # What its name in a checkpoint may end with.
    paths: list[list[str]]  # In TensorFlow: the attributes that lead to it, or to its weight.
    slot: str | None  # In TensorFlow: which slot of that weight it is.


def store(
    folder: str,
    name: str,
    role: str,
    group: str,
    array: Any,
    *,
    dtype: str | None = None,
    text: str | None = None,
    endings: Sequence[str] = (),
    paths: Sequence[list[str]] = (),
    slot: str | None = None,
) -> Stored:
    file = os.path.join(folder, os.urandom(8).hex())
    array.tofile(file)
    return {
        "name": name,
        "role": role,
        "group": group,
        "dtype": dtype or array.dtype.name,
        "shape": list(array.shape),
        "file": file,
        "text": text,
        "endings": list(endings),
        "paths": list(paths),
        "slot": slot,
    }
