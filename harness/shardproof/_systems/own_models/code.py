"""Loads the functions with which a user builds, feeds, saves and restores their own model."""

from __future__ import annotations

import importlib
import inspect
import zlib
from collections.abc import Sequence
from typing import Any

_PARAMETERS = {
    "build": [],
    "batch": ["rng"],
    "save": ["model", "folder"],
    "restore": ["model", "folder"],
}
MOST_TABLES = 64


def load_functions(spec: str, **others: list[str] | None) -> dict[str, Any]:
    """NAME is the function that builds, with the others beside it, or an object that has them.

    `others` are the parameters of further or different functions. None stands for any.
    """
    wanted = {**_PARAMETERS, **others}
    module_name, _, name = spec.partition(":")
    module = importlib.import_module(module_name)
    named = getattr(module, name)
    holder = module if inspect.isfunction(named) else named() if inspect.isclass(named) else named
    functions: dict[str, Any] = {each: getattr(holder, each, None) for each in wanted}
    functions["build"] = named if holder is module else functions["build"]
    for each, parameters in wanted.items():
        if parameters is not None and (functions[each] is not None or each in ("build", "batch")):
            try:
                inspect.signature(functions[each]).bind(*parameters)
            except TypeError:
                raise TypeError(
                    f"{spec} needs a function {each}({', '.join(parameters)})"
                ) from None
    if functions["save"] and not functions["restore"]:
        raise TypeError(f"{spec} has its own save, so it needs its own restore too")
    return functions


def seed_of(batch: dict[str, list[Any]], rank: int) -> int:
    """It follows from the case's step alone, so a resumed job draws what its twin does."""
    return zlib.crc32(repr([sorted(batch.items()), rank]).encode()) >> 1


def is_within_limits(shape: Sequence[int], dtype: str) -> bool:
    """Tells whether a case can hold this weight as a table. Any other counts as a dense weight."""
    is_float = dtype in ("float32", "float16", "bfloat16", "float64")
    return is_float and len(shape) == 2 and 1 < shape[0] <= 1_000_000 and 0 < shape[1] <= 4096
