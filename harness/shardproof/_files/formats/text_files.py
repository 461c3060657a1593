"""Reads files of JSON and of YAML, which hold settings or a trainer's plain state."""

import json
from contextlib import suppress
from typing import Any

from shardproof._core.errors import Malformed
from shardproof._files.contents import Checkpoint, Raw
from shardproof._files.files import index_bytes, parsing, whole
from shardproof._files.stores import StorePath
from shardproof._state.arrays import Damaged
from shardproof._state.trees import Tree

# A larger one, such as a tokenizer, is compared as bytes, which is far faster.
_LARGEST = {".json": 1 << 19, ".yaml": 1 << 17, ".yml": 1 << 17}


def read_state_in_json(path: StorePath) -> Checkpoint:
    checkpoint = Checkpoint(str(path))
    with checkpoint.noting_damage(), parsing(path):
        content = index_bytes(whole(path))
        checkpoint.add_tree("", json.loads(content), Tree(len(content)))
    return checkpoint


def read_side_file(path: StorePath) -> Checkpoint:
    """Takes any file that holds no weights. What does not parse is compared as bytes."""
    checkpoint, ending = Checkpoint(str(path)), path.suffix.lower()
    with checkpoint.noting_damage():
        region = whole(path, may_be_empty=ending != ".json")
        if region.size <= _LARGEST.get(ending, -1):
            content = region.read()
            try:
                with parsing(path):
                    root = _parse_json(content, path) if ending == ".json" else parse_yaml(content)
                    checkpoint.add_tree("", root, Tree(len(content)))
                return checkpoint
            except Malformed:
                checkpoint = Checkpoint(str(path))
        checkpoint.add_raw("", Raw(region, "its format is not known, or it is large"))
    return checkpoint


def parse_yaml(content: bytes) -> Any:
    """A tag, by which a Python object would be made, stays as a key or as a part of a string."""
    with suppress(ValueError):
        return json.loads(content)  # JSON is YAML too, and this is many times faster.
    import yaml

    class Loader(yaml.SafeLoader):
        pass

    def tagged(loader: Any, tag: str, node: Any) -> Any:
        kinds = {
            yaml.MappingNode: loader.construct_mapping,
            yaml.SequenceNode: loader.construct_sequence,
        }
        return {tag: kinds[type(node)](node)} if type(node) in kinds else f"{tag} {node.value}"

    Loader.add_multi_constructor("", tagged)
    for kind in "timestamp", "set":  # As `Tree` knows neither.
        Loader.add_constructor(f"tag:yaml.org,2002:{kind}", lambda x, node: tagged(x, "", node))
    try:
        return yaml.load(content, Loader)
    except yaml.YAMLError as error:
        raise ValueError(error) from None


def _parse_json(content: bytes, path: StorePath) -> Any:
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        if error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated"):
            raise Damaged(f"{path.name} is truncated") from None
        raise
