"""Reads a Keras model's configuration as state."""

from typing import Any

from shardproof._files.contents import Checkpoint
from shardproof._state.trees import Tree


def add_keras_config(name: str, config: Any, tree: Tree, checkpoint: Checkpoint) -> None:
    """Numbers that Keras makes up are replaced by numbers in the order of their first use.

    It counts the layers of a process in their names, as in dense_7, and it identifies an object
    that several layers share by its address in memory.
    """
    names: dict[str, str] = {}
    _number_names(config, names, {})
    checkpoint.add_tree(name, _renumbered(config, names, {}), tree)


def _number_names(node: Any, names: dict[str, str], counts: dict[str, int]) -> None:
    if isinstance(node, dict):
        if isinstance(name := node.get("name"), str) and name not in names:
            start, _, number = name.rpartition("_")
            stem = start if start and number.isdecimal() else name
            counts[stem] = counts.get(stem, 0) + 1
            names[name] = stem if counts[stem] == 1 else f"{stem}#{counts[stem]}"
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        _number_names(child, names, counts)


def _renumbered(node: Any, names: dict[str, str], objects: dict[Any, int]) -> Any:
    if isinstance(node, list):
        return [_renumbered(each, names, objects) for each in node]
    if not isinstance(node, dict):
        return names.get(node, node) if isinstance(node, str) else node
    fields = {names.get(k, k): _renumbered(v, names, objects) for k, v in node.items()}
    if "shared_object_id" in node and not str(node.get("class_name")).endswith("Policy"):
        fields["shared_object_id"] = objects.setdefault(str(node["shared_object_id"]), len(objects))
    else:  # A policy has no state, so it does not matter who shares it.
        fields.pop("shared_object_id", None)
    return fields
