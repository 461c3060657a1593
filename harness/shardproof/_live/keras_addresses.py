"""Finds where a checkpoint would have each variable of a live Keras model.

TensorFlow's checkpoints follow the attributes that lead from the model to a variable. Keras's own
files have a group for each layer. A Keras 2 model may be saved in either way, so it gets both.
"""

from __future__ import annotations

import importlib
import sys
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardproof._live.job import whole_array
from shardproof._state.fingerprints import summary_of
from shardproof._state.state import Address, Part, Variable


def addresses_of_variables(
    model: Any,
    optimizer: Any,
    variables: Sequence[tuple[str, str, Any]],
    hyperparameters: Sequence[str],
    has_tables: bool,
) -> dict[Part, Address]:
    """`variables` are each one's role, name and object. A slot's name follows its weight's."""
    of_model, of_optimizer = _paths(model, but=optimizer), _paths(optimizer, but=model)
    # Keras's own files do not hold TFRA's tables, and to list them for it would read their rows.
    in_keras_files = {} if has_tables else _names_in_keras_files(model, variables)
    weights: dict[str, list[list[str]]] = {}
    addresses: dict[Part, Address] = {}
    for role, name, variable in variables:
        owner, _, slot = name.rpartition("/")
        address: Address
        if role == "weight":
            weights[name] = of_model.get(id(variable), [])
            address = {"group": "model", "paths": weights[name]}
        elif owner in weights:
            address = {"group": "model", "paths": weights[owner], "slot": slot}
        else:
            address = {"group": "optimizer", "paths": of_optimizer.get(id(variable), [])}
        if name in in_keras_files:
            address["endings"] = [in_keras_files[name]]
        elif in_keras_files and role == "weight":  # Keras merges those of a LoRA layer, for one.
            address["only_by_paths"] = True
        addresses[Part(role, name)] = address
    held = _children(optimizer)
    for name in hyperparameters:  # Only those that the optimizer keeps as variables are saved.
        if paths := [[x] for x in (name, f"_{name}") if _is_float32(held.get(x))]:
            addresses[Part("hyperparameter", name)] = Address(
                group="optimizer", paths=paths, only_by_paths=True
            )
    return addresses


def _is_float32(variable: Any) -> bool:
    return hasattr(variable, "assign") and variable.dtype == np.float32


def _children(parent: Any) -> dict[str, Any]:
    view = getattr(getattr(sys.modules.get("tensorflow"), "train", None), "TrackableView", None)
    return dict(view.children(parent)) if view and hasattr(parent, "_trackable_children") else {}


def _paths(root: Any, but: Any) -> dict[int, list[list[str]]]:
    """Returns them by the id of each object. Another Keras may save only some of the paths."""
    paths: dict[int, list[list[str]]] = {id(root): [[]]}
    waiting, seen = deque([root]), [root]  # Whatever is seen stays alive, so no id is used twice.
    while waiting:
        parent = waiting.popleft()
        for name, child in _children(parent).items():
            if child is not but and id(child) not in paths:
                waiting.append(child)
                seen.append(child)
            paths.setdefault(id(child), []).append([*paths[id(parent)][0], name])
    return paths


def _names_in_keras_files(model: Any, variables: Sequence[tuple[str, str, Any]]) -> dict[str, str]:
    """Keras alone knows them, so it is asked to save into a store that only takes notes.

    It hands the store values and not variables, so those are told by their digests. Two variables
    with equal values may get each other's names, which changes no comparison of these values.
    """
    package = next(x.__module__ for x in type(model).__mro__ if x.__name__ == "Layer")
    waiting: defaultdict[str, deque[str]] = defaultdict(deque)
    try:
        saving = importlib.import_module(f"{package.partition('.')[0]}.src.saving.saving_lib")
        save_state, usual_store = saving._save_state, saving.H5IOStore
    except (AttributeError, ImportError):  # These are private, and older releases lack them.
        return {}
    for _, name, variable in variables:
        waiting[_summary(variable)].append(name)
    groups: dict[str, dict[str, Any]] = {}

    class Notes(usual_store):  # type: ignore[misc, valid-type]
        def __init__(self) -> None:
            pass

        def __bool__(self) -> bool:
            return True

        def make(self, path: str, metadata: Any = None) -> dict[str, Any]:
            return groups.setdefault(path, {})

    save_state(model, Notes(), None, "", set())
    return {
        names.popleft(): f"{path}/vars/{key}".lstrip("/")
        for path, group in groups.items()
        for key, value in group.items()
        if (names := waiting[_summary(value)])
    }


def _summary(value: Any) -> str:
    array = value.numpy() if hasattr(value, "numpy") else value
    return summary_of(Variable.of(whole_array(array)))
