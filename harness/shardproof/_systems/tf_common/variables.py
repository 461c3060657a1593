"""Hands the dense variables of a Keras 2 model to `verify`, with the path to each."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from shardproof._rank.variables import Stored, store


def store_all(
    folder: str, model: Any, optimizer: Any, variables: Iterable[tuple[str, str, Any]]
) -> list[Stored]:
    """`variables` are each one's role, name and object. A slot's name follows its weight's."""
    of_model, of_optimizer = _paths(model, but=optimizer), _paths(optimizer, but=model)
    weights, stored = {}, []
    for role, name, variable in variables:
        group, paths, slot = "model", of_model.get(id(variable), []), None
        if role == "weight":
            weights[name] = paths
        elif (owner := name.rpartition("/")[0]) in weights:
            paths, slot = weights[owner], name.rpartition("/")[2]
        else:
            group, paths = "optimizer", of_optimizer.get(id(variable), [])
        if variable.dtype != tf.string:
            value = np.asarray(variable.numpy())
            stored.append(store(folder, name, role, group, value, paths=paths, slot=slot))
    return stored


def _paths(root: Any, but: Any) -> dict[int, list[list[str]]]:
    """By the id of each object. A checkpoint of another Keras may know only some of its paths."""
    paths: dict[int, list[list[str]]] = {id(root): [[]]}
    waiting, seen = deque([root]), [root]  # Whatever is seen stays alive, so no id is used twice.
    while waiting:
        parent = waiting.popleft()
        for name, child in tf.train.TrackableView.children(parent).items():
            if child is not but and id(child) not in paths:
                waiting.append(child)
                seen.append(child)
            paths.setdefault(id(child), []).append([*paths[id(parent)][0], name])
    return paths
