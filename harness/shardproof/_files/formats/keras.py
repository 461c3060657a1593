"""Reads what Keras 3 saves: a .keras archive or folder, and weights in shards under an index."""

import json
from collections.abc import Iterator
from typing import Any

from shardproof._files.contents import NO_CHECKSUM, Checkpoint, Raw
from shardproof._files.files import Workspace, index_bytes, named_by, parsing, read_json, whole
from shardproof._files.formats.archives import members_of
from shardproof._files.formats.hdf5 import add_hdf5, read_hdf5
from shardproof._files.formats.keras_config import add_keras_config
from shardproof._files.left_out import BOOKKEEPING
from shardproof._files.regions import as_bytes
from shardproof._files.stores import StorePath
from shardproof._state.arrays import Damaged
from shardproof._state.trees import Tree

_WEIGHTS = "model.weights.h5"
_CONFIG = "config.json"
_METADATA = "metadata.json"  # It has the release of Keras and the date.


def read_keras_model(path: StorePath, workspace: Workspace) -> Checkpoint:
    checkpoint = Checkpoint(f"the Keras model {path}")
    with checkpoint.noting_damage(), parsing(path):
        if path.is_dir():
            checkpoint.files = {path / _WEIGHTS, path / _CONFIG}
            checkpoint.leave_out(BOOKKEEPING, path / _METADATA)
            checkpoint.not_read.append(NO_CHECKSUM.format("HDF5 files"))
            assets = sorted(x for x in (path / "assets").files_below() if x.name[0] != ".")
            members = {
                str(x.key.relative_to(path.key)): whole(x, may_be_empty=True) for x in assets
            }
            checkpoint.files.update(assets)
            members |= {name: whole(path / name) for name in (_WEIGHTS, _CONFIG)}
        else:
            members = members_of(whole(path), path.name, checkpoint, workspace)
        for name in _WEIGHTS, _CONFIG:
            if name not in members:
                raise Damaged(f"{path.name} lacks {name}")
        if not checkpoint.problems:
            add_hdf5(
                members[_WEIGHTS], path / _WEIGHTS if path.is_dir() else path, checkpoint, workspace
            )
            config, own = json.loads(index_bytes(members[_CONFIG])), Checkpoint("")
            _check_embeddings(config, checkpoint)
            add_keras_config("", config, Tree(members[_CONFIG].size), own)
            checkpoint.include(own, f"{_CONFIG}/")
        for name, member in members.items():
            if name.startswith("assets/"):
                checkpoint.add(name, as_bytes(member))
            elif name not in (_WEIGHTS, _CONFIG, _METADATA):
                checkpoint.add_raw(name, Raw(member, "Keras did not write it"))
    return checkpoint


def read_keras_shards(index: StorePath, workspace: Workspace) -> Checkpoint:
    """The index maps each layer's group to the file or files that hold its weights."""
    checkpoint = Checkpoint(str(index))
    with checkpoint.noting_damage(), parsing(index):
        listed = {
            (group.strip("/"), named_by(index, file))
            for group, files in read_json(index)["weight_map"].items()
            for file in (files if isinstance(files, list) else [files])
        }
        # Keras opens this one before it looks at the index.
        first = index.with_name(f"{index.stem.replace('.weights', '')}_00000.weights.h5")
        for path in sorted({first, *(path for _, path in listed)}):
            checkpoint.include(shard := read_hdf5(path, workspace))
            checkpoint.files.add(path)
            held = {name.rpartition("/")[0] for name in shard.weights}
            expected = {group for group, own in listed if own == path}
            if not shard.problems and (wrong := held ^ expected):
                problem = "lacks" if min(wrong) in expected else "is not indexed for"
                checkpoint.problems.append(f"{path.name} {problem} the layer {min(wrong)!r}")
    return checkpoint


def _check_embeddings(config: Any, checkpoint: Checkpoint) -> None:
    shapes = {weight.shape for weight in checkpoint.weights.values()}
    for layer in _built_embeddings(config):
        shape = layer.get("input_dim"), layer.get("output_dim")
        # Quantized weights are packed.
        if shape not in shapes and "quantiz" not in json.dumps(layer.get("dtype")).lower():
            checkpoint.problems.append(
                f"{_CONFIG} has an embedding {layer.get('name')!r} of shape {list(shape)}, "
                "and no weight has that shape"
            )


def _built_embeddings(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        is_embedding = (node.get("module"), node.get("class_name")) == ("keras.layers", "Embedding")
        if is_embedding and "build_config" in node:
            yield node["config"]
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from _built_embeddings(child)
