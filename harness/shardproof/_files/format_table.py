"""The formats that shardproof reads. In a list, the first row that recognises a path reads it.

A reader is imported only when it is needed, since some take longer to import than a diff takes.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

from shardproof._core.errors import Malformed, UsageError
from shardproof._files.contents import Assumptions, Checkpoint, Raw
from shardproof._files.files import Unsupported, Workspace, whole
from shardproof._files.formats import marks
from shardproof._files.formats.text_files import read_state_in_json
from shardproof._files.formats.unsupported import unsupported_format
from shardproof._files.stores import StorePath


@dataclass(frozen=True)
class Reading:
    """What the reader of any format may use."""

    workspace: Workspace
    given: Assumptions

    def read(self, path: StorePath, formats: "list[Format]") -> Checkpoint | None:
        if not (own := next((each for each in formats if each.recognises(path)), None)):
            return None
        try:
            checkpoint = own.read(path, self)
        except Unsupported as what:
            return self._unsupported(path, what)
        except Malformed:
            if own.is_a_guess:
                return None
            raise
        checkpoint.kind = checkpoint.kind or own.name
        return None if own.is_a_guess and checkpoint.problems else checkpoint

    def named_file(self, path: StorePath, formats: "list[Format] | None" = None) -> Checkpoint:
        """Reads one that an index or a configuration names, which may be missing."""
        checkpoint = self.read(path, [*(formats or FILES), _ANY_PICKLE])
        assert checkpoint
        return checkpoint

    def _unsupported(self, path: StorePath, what: Unsupported) -> Checkpoint:
        if path.is_dir():
            raise UsageError(f"{path} holds {what}, which is unsupported")
        checkpoint = Checkpoint(str(path))
        with checkpoint.noting_damage():
            checkpoint.add_raw("", Raw(whole(path), f"it is {what}, which is unsupported"))
        return checkpoint


class Format(NamedTuple):
    name: str
    recognises: Callable[[StorePath], bool]
    read: Callable[[StorePath, Reading], Checkpoint]
    is_a_guess: bool = False  # If so, a file that it cannot read is of another format.


def _named(pattern: str) -> Callable[[StorePath], bool]:
    return lambda path: bool(re.fullmatch(pattern, path.name, re.IGNORECASE | re.DOTALL))


def _function(name: str) -> Callable[..., Any]:
    """Takes a module of `formats`, a dot, and a function's name."""
    module, _, function = name.partition(".")
    return lambda *given: getattr(import_module(f"{_FORMATS}.{module}"), function)(*given)


def _reader(name: str) -> Callable[[StorePath, Reading], Checkpoint]:
    """This is for a function of a path and the workspace, as most are."""
    return lambda path, reading: _function(name)(path, reading.workspace)


def _refuse(path: StorePath, _: Reading) -> Checkpoint:
    raise Unsupported(unsupported_format(path))


_FORMATS = "shardproof._files.formats"
_PICKLE = r".+\.(pt|pth|ckpt|pkl|pickle|pth\.tar|joblib)"
_TORCH, _HDF5 = _reader("torch_save.read_torch_file"), _reader("hdf5.read_hdf5")
_SAFETENSORS, _NUMPY = _reader("safetensors.read_safetensors"), _reader("numpy_files.read_numpy")
_MSGPACK, _DCP = _reader("flax_msgpack.read_msgpack"), _reader("dcp.read_dcp")
_ANY_PICKLE = Format("torch.save", lambda _: True, _TORCH)
# An index's shards cannot be indexes themselves.
_SHARDS = [
    Format("safetensors", _named(r".+\.safetensors"), _SAFETENSORS),
    Format("HDF5", _named(r".+\.(h5|hdf5)"), _HDF5),
    Format("Flax", _named(r".+\.(msgpack|flax)"), _MSGPACK),
]
_TENSORFLOW = Format(
    "TensorFlow",
    _function("tensorflow_folders.is_tensorflow"),
    lambda path, x: _function("tensorflow.read_tensorflow")(path, x.given, x.workspace),
)
FILES = [
    # These go by a file's first bytes, since people give such files any ending.
    Format("HDF5", marks.is_hdf5, _HDF5),
    Format("NumPy", marks.is_npy, _NUMPY),
    Format("torch.save", marks.is_torch_file, _TORCH),
    Format("unsupported", lambda path: bool(unsupported_format(path)), _refuse),
    Format(
        "weights in shards",
        _named(r".*\.(safetensors|bin|h5|msgpack)\.index(\.[^.]+)?\.json"),
        lambda path, x: _function("weight_index.read_shards")(
            path, lambda shard: x.named_file(shard, _SHARDS)
        ),
    ),
    Format(
        "Keras weights in shards", _named(r".*\.weights\.json"), _reader("keras.read_keras_shards")
    ),
    Format("Keras", _named(r".+\.keras"), _reader("keras.read_keras_model")),
    Format("NumPy", _named(r".+\.np[yz]"), _NUMPY),
    *_SHARDS,
    Format("safetensors", marks.starts_like_safetensors, _SAFETENSORS),
    Format(
        "torch.save",
        lambda path: (
            _named(_PICKLE + r"(\.(gz|bz2|xz))?")(path) and marks.compressor_of(path) != ""
        ),
        _reader("compressed.read_compressed"),
    ),
    # Other tools write .bin files too.
    Format(
        "torch.save",
        _named(_PICKLE + r"|(.*pytorch_model.*|adapter_model|optimizer.*|scheduler.*)\.bin"),
        _TORCH,
    ),
    Format("JSON", _named(r".*state.*\.json"), lambda path, _: read_state_in_json(path)),
    Format("Flax", marks.starts_like_flax, _MSGPACK, is_a_guess=True),
    Format("torch.save", marks.starts_like_a_pickle, _TORCH, is_a_guess=True),
]
# For a reader that accounts for each file by itself, and so reads an index as the JSON that it is.
SINGLE_FILES = [Format("JSON", _named(r".+\.json"), lambda x, _: read_state_in_json(x)), *FILES]
# A user may name these in place of their folder.
PARTS_OF_FOLDERS = [
    Format("a prefix of TensorFlow", marks.is_a_prefix, _TENSORFLOW.read),
    Format(
        "DCP",
        lambda path: path.name == ".metadata" and path.is_file(),
        lambda path, x: _DCP(path.parent, x),
    ),
]
# Each reads what a framework loads when it is given the folder.
FOLDERS = [
    Format("DCP", marks.is_dcp, _DCP),
    Format("DCP", marks.holds_shards_of_ranks, _reader("dcp_safetensors.read_shards_of_ranks")),
    Format("Orbax", marks.is_orbax, lambda path, _: _function("orbax.read_orbax")(path)),
    Format("TorchSnapshot", marks.is_torchsnapshot, _reader("torchsnapshot.read_torchsnapshot")),
    Format("DeepSpeed", marks.is_deepspeed, _reader("deepspeed.read_deepspeed")),
    Format(
        "TFRA's key and value files",
        lambda x: _function("tfra_folders.holds_tables")(x) and not _TENSORFLOW.recognises(x),
        lambda path, x: _function("tfra.read_tables")(path, x.given),
    ),
    Format(
        "transformers",
        _function("transformers.is_transformers_folder"),
        lambda path, x: _function("transformers.read_pretrained")(path, x.named_file),
    ),
    _TENSORFLOW,
    Format("Keras", marks.is_keras_folder, _reader("keras.read_keras_model")),
]
