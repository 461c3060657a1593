"""Reads one tree of an Orbax checkpoint. Its arrays are Zarr arrays, which TensorStore reads."""

import importlib
import math
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from shardproof._core.errors import MissingPackage, UsageError
from shardproof._files.contents import NO_CHECKSUM, Checkpoint
from shardproof._files.files import named_by, parsing, read_json
from shardproof._files.formats.marks import is_orbax
from shardproof._files.formats.orbax_metadata import (
    TREE,
    TreeMetadata,
    check_shardings,
    read_tree_metadata,
)
from shardproof._files.left_out import BOOKKEEPING, LOGS, ORBAX_UNFINISHED
from shardproof._files.stores import StorePath
from shardproof._state.arrays import CHUNK_BYTES, Box, Damaged, DenseArray, Piece, checked_shape
from shardproof._state.dtypes import Array, cell_size, cell_type
from shardproof._state.trees import EMPTY, Tree

_SAVE = "_CHECKPOINT_METADATA"
_COMMITTED = "commit_success.txt"
_OWN = (
    TREE,
    _SAVE,
    _COMMITTED,
    "_sharding",
    "_strings.json",
    "manifest.ocdbt",
    "d",
    "array_metadatas",
)
# No restore needs these items. The second describes a checkpoint that Google has published.
_OPTIONAL_ITEMS = {"metrics": LOGS, "descriptor": BOOKKEEPING}
_EMPTY_VALUES = {"None": "None", "Dict": EMPTY, "List": "[]", "Tuple": "[]", "NamedTuple": EMPTY}
_OF_SHARDING = ("_sharding", "array_metadatas")
# These say nothing of the checkpoint.
_OF_THE_STORE = (
    "UNAVAILABLE",
    "PERMISSION_DENIED",
    "UNAUTHENTICATED",
    "DEADLINE_EXCEEDED",
    "ABORTED",
)
_OF_TREES = ("StandardCheckpointHandler", "PyTreeCheckpointHandler")
_LARGEST_ARRAY = 1 << 42
_LARGEST_SLAB = 64 << 30


def read_orbax(folder: StorePath) -> Checkpoint:
    """If the save has several items, each is a folder below, and is left to the caller."""
    checkpoint = Checkpoint(f"the Orbax checkpoint {folder}")
    checkpoint.files = {*(folder / name for name in _OWN), *folder.glob("ocdbt.process_*")}
    if ORBAX_UNFINISHED in folder.resolve().name:
        checkpoint.problems.append(f"{folder.name} is left from a save that did not finish")
    for name, rule in _OPTIONAL_ITEMS.items():
        if (folder / name).is_dir() and not (is_orbax(folder / name) or _is_array(folder / name)):
            checkpoint.leave_out(rule, folder / name)
    items = None
    if (folder / _SAVE).exists():
        with checkpoint.noting_damage(), parsing(folder / _SAVE):
            items = _check_save(folder, checkpoint)
    has_items = isinstance(items, dict) or any((each / TREE).exists() for each in folder.iterdir())
    if (folder / TREE).exists() or not has_items:
        with checkpoint.noting_damage(), parsing(folder / TREE):
            _add_tree(folder, checkpoint)
    checkpoint.leave_out(BOOKKEEPING, *(folder / x for x in _OF_SHARDING if (folder / x).exists()))
    # TensorStore opens these itself, and the store must still notice if one changes.
    for entry in checkpoint.files - {folder / name for name in _OPTIONAL_ITEMS}:
        for path in entry, *entry.files_below():
            path.head(0)
    return checkpoint


def _check_save(folder: StorePath, checkpoint: Checkpoint) -> Any:
    save = read_json(folder / _SAVE)
    if not save.get("commit_timestamp_nsecs") and not (folder / _COMMITTED).exists():
        checkpoint.problems.append(f"the save into {folder.name} was never committed")
    _add_custom_metadata(save.get("custom_metadata"), folder / _SAVE, checkpoint)
    items = save.get("item_handlers")
    for name, handler in items.items() if isinstance(items, dict) else ():
        item = named_by(folder / _SAVE, name)
        if name in _OPTIONAL_ITEMS and not is_orbax(item):
            continue
        if not item.is_dir():
            checkpoint.problems.append(f"the item {name!r} is missing")
        elif ".Json" in str(handler):
            for file in sorted(item.glob("[!._]*")) or [item / "metadata"]:
                checkpoint.files.add(file)
                with checkpoint.noting_damage():
                    if file.name != _COMMITTED:
                        content = read_json(file)
                        checkpoint.add_tree(
                            f"{name}/{file.name}", content, Tree(file.status().size)
                        )
        elif not is_orbax(item) and str(handler).endswith(_OF_TREES):
            checkpoint.files.add(item)
            checkpoint.problems.append(f"the item {name!r} holds no tree")
        elif not any(item.iterdir()):  # The caller reads the files of any other handler.
            checkpoint.problems.append(f"the item {name!r} is empty")
    return items


def _is_array(folder: StorePath) -> bool:
    return (folder / ".zarray").exists() or (folder / "zarr.json").exists()


def _add_custom_metadata(content: Any, file: StorePath, checkpoint: Checkpoint) -> None:
    if content:
        checkpoint.add_tree("custom_metadata", content, Tree(file.status().size))


def _add_tree(folder: StorePath, checkpoint: Checkpoint) -> None:
    tree = read_tree_metadata(folder)
    _add_custom_metadata(tree.custom_metadata, folder / TREE, checkpoint)
    with checkpoint.noting_damage():
        check_shardings(folder, tree)
    checkpoint.not_read.append(NO_CHECKSUM.format("chunks of more than 1,024 bytes"))
    arrays = _Arrays(folder, tree)
    if arrays.may_lack_chunks:
        checkpoint.not_read.append("whether a chunk is missing: this save left out those of zeros")
    for leaf in tree.tree_metadata.values():
        name, about = leaf.name, leaf.value_metadata
        with checkpoint.noting_damage():
            if about.skip_deserialize:
                if about.value_type not in _EMPTY_VALUES:
                    checkpoint.skipped[name] = "it is stored in the older msgpack format"
                else:
                    checkpoint.add_value(name, _EMPTY_VALUES[about.value_type])
            elif about.value_type == "string":
                checkpoint.add_value(name, repr(read_json(folder / "_strings.json")[name]))
            else:
                checkpoint.files.add(folder / name)
                checkpoint.add(name, arrays.weight(name))
                checkpoint.holders.add(name[: name.rfind(".") + 1])


class _Arrays:
    def __init__(self, folder: StorePath, tree: TreeMetadata) -> None:
        try:
            self._tensorstore = importlib.import_module("tensorstore")
        except ImportError:
            raise MissingPackage(
                f"{folder} is an Orbax checkpoint, which needs the extra 'orbax': "
                "run `pip install tensorstore`"
            ) from None
        self._folder = folder.resolve()
        self._driver = "zarr3" if tree.use_zarr3 else "zarr"
        self._is_ocdbt = tree.use_ocdbt or (folder / "manifest.ocdbt").exists()
        self.may_lack_chunks = not tree.store_array_data_equal_to_fill_value
        self._context = self._tensorstore.Context()
        # A chunk can only be decompressed whole, and is usually larger than what is asked for.
        self._slab: Callable[[str, int, int], Array] = lru_cache(maxsize=2)(self._read_slab)
        self._lock = threading.Lock()
        self._opened: dict[str, Any] = {}

    def weight(self, name: str) -> DenseArray:
        path = named_by(self._folder / TREE, name)
        store = path.store.for_tensorstore(path.key)
        if self._is_ocdbt:
            base = path.store.for_tensorstore(self._folder.key)
            store = {"driver": "ocdbt", "base": base, "path": f"{name}/"}
        spec = {
            "driver": self._driver,
            "kvstore": store,
            "fill_missing_data_reads": self.may_lack_chunks,
        }
        opening = self._tensorstore.open(spec, open=True, read=True, context=self._context)
        array = self._opened[name] = _result(opening, name)
        dtype, shape = array.dtype.numpy_dtype.name, checked_shape(array.shape)
        row_bytes = math.prod(shape[1:]) * cell_size(dtype)
        rows, chunk_rows = (shape[0], array.chunk_layout.read_chunk.shape[0]) if shape else (1, 1)
        step = chunk_rows * max(1, CHUNK_BYTES // max(1, chunk_rows * row_bytes))
        if rows * row_bytes > _LARGEST_ARRAY or min(rows, step) * row_bytes > _LARGEST_SLAB:
            raise ValueError(f"{name!r} is larger than shardproof reads")
        pieces = []
        for start in range(0, rows, step):
            stop = min(rows, start + step)
            place = (
                [(start, *[0] * len(shape[1:])), (stop - start, *shape[1:])] if shape else [(), ()]
            )
            read = partial(self._read, name, start, stop)
            pieces.append(Piece(place[0], place[1], self._folder.name, read))
        return DenseArray.in_pieces(name, dtype, shape, pieces)

    def _read(self, name: str, start: int, stop: int, box: Box) -> Array:
        with self._lock:  # TensorStore has threads of its own, and two must not unpack one slab.
            return np.asarray(self._slab(name, start, stop)[box])

    def _read_slab(self, name: str, start: int, stop: int) -> Array:
        array = self._opened[name]
        values = np.asarray(_result((array[start:stop] if array.shape else array).read(), name))
        return values.view(cell_type(values.itemsize))


def _result(future: Any, name: str) -> Any:
    try:
        return future.result()
    except ValueError as error:
        cause = str(error).partition(" [")[0][:300]
        kind = UsageError if cause.startswith(_OF_THE_STORE) else Damaged
        raise kind(f"{name!r} cannot be read: {cause}") from None
