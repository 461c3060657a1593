"""Loads the functions with which a user builds, feeds, saves and restores their own model."""

from __future__ import annotations

import importlib
import inspect
from typing import Any

_PARAMETERS = {
    "build": [],
    "batch": ["rng"],
    "save": ["model", "folder"],
    "restore": ["model", "folder"],
}


def load_functions(spec: str) -> dict[str, Any]:
    """NAME is the function that builds, with the others beside it, or an object that has them."""
    module_name, _, name = spec.partition(":")
    module = importlib.import_module(module_name)
    named = getattr(module, name)
    holder = module if inspect.isfunction(named) else named() if inspect.isclass(named) else named
    functions: dict[str, Any] = {each: getattr(holder, each, None) for each in _PARAMETERS}
    functions["build"] = named if holder is module else functions["build"]
    for each, parameters in _PARAMETERS.items():
        if functions[each] is not None or each in ("build", "batch"):
            try:
                inspect.signature(functions[each]).bind(*parameters)
            except TypeError:
                raise TypeError(
                    f"{spec} needs a function {each}({', '.join(parameters)})"
                ) from None
    if functions["save"] and not functions["restore"]:
        raise TypeError(f"{spec} has its own save, so it needs restore(model, folder) too")
    return functions
