"""Finds the dense variables of anyone's Keras 2 or Keras 3 model. It imports only NumPy."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np


def dense_variables(model: Any, optimizer: Any) -> Iterator[tuple[str, str, Any]]:
    """Each with its role and name. Keras numbers names by what else was made, so places count."""
    windows = [each for each in model.weights if is_window(each)]
    scratch = {id(getattr(each, name, None)) for each in windows for name in ("ids", "exists")}
    weights = [each for each in model.weights if not is_window(each) and id(each) not in scratch]
    for place, weight in enumerate(weights):
        name = f"{place}:{weight.name.removesuffix(':0').rpartition('/')[2]}"
        yield "weight", name, weight
        for slot in optimizer.get_slot_names() if hasattr(optimizer, "get_slot_names") else ():
            try:
                yield "dense-slot", f"{name}/{slot}", optimizer.get_slot(weight, slot)
            except KeyError:
                continue
    if optimizer is not None:
        yield "counter", "iterations", optimizer.iterations
    if not hasattr(optimizer, "get_slot_names"):  # The new family keeps its slots in order.
        others = (x for x in variables_of(optimizer) if x is not optimizer.iterations)
        for place, variable in enumerate(x for x in others if not is_window(x)):
            yield "dense-slot", str(place), variable


def hyperparameters(optimizer: Any) -> dict[str, float]:
    """The numbers of its configuration. A schedule is code, and depends on the step count alone."""
    try:
        config = optimizer.get_config()
    except (AttributeError, NotImplementedError):
        return {}
    numbers = {k: v for k, v in config.items() if isinstance(v, Real) and not isinstance(v, bool)}
    # Keras holds one as a Python float until it makes a float32 variable of it.
    return {name: float(np.float32(float(value))) for name, value in numbers.items()}


def variables_of(optimizer: Any) -> list[Any]:
    variables = getattr(optimizer, "variables", [])
    return list(variables() if callable(variables) else variables)


def is_table(value: Any) -> bool:
    """Whether it is one of TFRA's."""
    return all(hasattr(type(value), name) for name in ("tables", "upsert", "lookup"))


def is_window(variable: Any) -> bool:
    """Whether it is the variable through which TFRA trains a batch's rows."""
    return is_table(getattr(variable, "params", None))
