"""The formats that shardproof reads. In a list, the first row that recognises a path reads it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from shardproof._files.contents import Assumptions, Checkpoint
from shardproof._files.files import Workspace, parsing, read_json
from shardproof._files.formats import dcp, keras, orbax, transformers
from shardproof._files.formats.hdf5 import read_hdf5
from shardproof._files.formats.numpy_files import read_numpy
from shardproof._files.formats.safetensors import read_safetensors
from shardproof._files.formats.tensorflow import read_tensorflow
from shardproof._files.formats.tensorflow_folders import is_tensorflow
from shardproof._files.formats.tfra import read_tables
from shardproof._files.formats.tfra_folders import holds_tables
from shardproof._files.formats.torch_save import is_torch_file, read_torch_file
from shardproof._files.formats.weight_index import read_shards
from shardproof._files.stores import StorePath
from shardproof._state.trees import Tree


@dataclass(frozen=True)
class Reading:
    """What the reader of any format may use."""

    workspace: Workspace
    given: Assumptions

    def read(self, path: StorePath, formats: "list[Format]") -> Checkpoint | None:
        own = next((each for each in formats if each.recognises(path)), None)
        return own and own.read(path, self)

    def named_file(self, path: StorePath, formats: "list[Format] | None" = None) -> Checkpoint:
        """Reads one that an index or a configuration names, which may be missing."""
        return self.read(path, formats or FILES) or read_torch_file(path, self.workspace)


class Format(NamedTuple):
    name: str
    recognises: Callable[[StorePath], bool]
    read: Callable[[StorePath, Reading], Checkpoint]


def _named(pattern: str) -> Callable[[StorePath], bool]:
    return lambda path: bool(re.fullmatch(pattern, path.name, re.IGNORECASE | re.DOTALL))


def _read_json(path: StorePath, _: Reading) -> Checkpoint:
    checkpoint = Checkpoint(str(path))
    with checkpoint.noting_damage(), parsing(path):
        content = read_json(path)
        checkpoint.add_tree("", content, Tree(path.status().size))
    return checkpoint


# An index's shards cannot be indexes themselves.
_SHARDS = [
    Format("safetensors", _named(r".+\.safetensors"), lambda path, _: read_safetensors(path)),
    Format("HDF5", _named(r".+\.(h5|hdf5)"), lambda path, x: read_hdf5(path, x.workspace)),
]
_TENSORFLOW = Format(
    "TensorFlow", is_tensorflow, lambda path, x: read_tensorflow(path, x.given, x.workspace)
)
FILES = [
    Format(
        "weights in shards",
        _named(r".*\.(safetensors|bin|h5)\.index(\.[^.]+)?\.json"),
        lambda path, x: read_shards(path, lambda shard: x.named_file(shard, _SHARDS)),
    ),
    Format(
        "Keras weights in shards",
        _named(r".*\.weights\.json"),
        lambda path, x: keras.read_keras_shards(path, x.workspace),
    ),
    Format(
        "Keras", _named(r".+\.keras"), lambda path, x: keras.read_keras_model(path, x.workspace)
    ),
    Format("NumPy", _named(r".+\.np[yz]"), lambda path, x: read_numpy(path, x.workspace)),
    *_SHARDS,
    # Other tools write .bin files too. Under any other name, PyTorch's are known by their bytes.
    Format(
        "torch.save, by its name",
        _named(
            r".+\.(pt|pth|ckpt|pkl|pickle|pth\.tar)"
            r"|(.*pytorch_model.*|adapter_model|optimizer.*|scheduler.*)\.bin"
        ),
        lambda path, x: read_torch_file(path, x.workspace),
    ),
    Format("a trainer's state in JSON", _named(r".*state.*\.json"), _read_json),
    Format("torch.save", is_torch_file, lambda path, x: read_torch_file(path, x.workspace)),
]
# For a reader that accounts for each file by itself, and so reads an index as the JSON that it is.
SINGLE_FILES = [Format("JSON", _named(r".+\.json"), _read_json), *FILES]
# A user may name these in place of their folder.
PARTS_OF_FOLDERS = [
    _TENSORFLOW,
    Format(
        "DCP",
        lambda path: path.name == ".metadata" and path.is_file(),
        lambda path, x: dcp.read_dcp(path.parent, x.workspace),
    ),
]
# Each reads what a framework loads when it is given the folder.
FOLDERS = [
    Format("DCP", dcp.is_dcp, lambda path, x: dcp.read_dcp(path, x.workspace)),
    Format("Orbax", orbax.is_orbax, lambda path, _: orbax.read_orbax(path)),
    Format(
        "TFRA's key and value files",
        lambda path: holds_tables(path) and not is_tensorflow(path),
        lambda path, x: read_tables(path, x.given),
    ),
    Format(
        "transformers",
        transformers.is_transformers_folder,
        lambda path, x: transformers.read_pretrained(path, x.named_file),
    ),
    _TENSORFLOW,
    Format(
        "Keras", keras.is_keras_folder, lambda path, x: keras.read_keras_model(path, x.workspace)
    ),
]
