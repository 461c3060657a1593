"""Reads TensorFlow's TensorBundle: an index, and the data files in which each tensor lies."""

import math
from collections import Counter
from dataclasses import replace
from io import BytesIO
from typing import Any

import numpy as np

from shardproof._core.errors import UsageError
from shardproof._files.checksums import Checksum
from shardproof._files.contents import Checkpoint
from shardproof._files.files import parsing, whole
from shardproof._files.formats.bundle_index import (
    CRC32C,
    read_index,
    slice_key,
    unmasked,
    varint,
)
from shardproof._files.formats.tensorflow_messages import decode
from shardproof._files.regions import Region, as_bytes, in_order
from shardproof._files.stores import StorePath
from shardproof._state.arrays import Damaged, DenseArray, Piece, Shape, checked_shape
from shardproof._state.dtypes import string_cells

VARIABLE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
_OBJECT_GRAPH = b"_CHECKPOINTABLE_OBJECT_GRAPH"
_MOST_DATA_FILES = 99_999  # Their names have five digits.
_VARIANT = 21
_DTYPES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    7: "string",
    8: "complex64",
    9: "int64",
    10: "bool",
    11: "int8",
    12: "uint8",
    13: "int32",
    14: "bfloat16",
    15: "int16",
    16: "uint16",
    17: "uint16",
    18: "complex128",
    19: "float16",
    22: "uint32",
    23: "uint64",
    24: "float8_e5m2",
    25: "float8_e4m3fn",
}


class Bundle:
    """Reading it adds its problems and checksums to the checkpoint, and leaves the weights here."""

    def __init__(self, prefix: StorePath, checkpoint: Checkpoint) -> None:
        self.weights: dict[str, DenseArray] = {}
        self.names: list[str] = []  # Of all entries, also those whose data is lost.
        self.strings: dict[str, list[bytes]] = {}  # Whole, since they may be a table's keys.
        self._checkpoint = checkpoint
        self._used_bytes: Counter[StorePath] = Counter()
        self._data: list[Region | None] = []
        checkpoint.files.add(index := prefix.extended(".index"))
        with checkpoint.noting_damage(), parsing(index):
            self._entries = read_index(index)
            self._open_data_files(prefix)
            for key in (each for each in self._entries if each[:1] not in (b"", b"\0")):
                self.names.append(name := key.decode(errors="backslashreplace"))
                with checkpoint.noting_damage():
                    self._read(key, name)
            checkpoint.leave_out_the_rest(self._used_bytes)

    def _open_data_files(self, prefix: StorePath) -> None:
        header = decode("BundleHeader", self._entries[b""])
        if header.endianness:
            raise UsageError(f"{prefix} is big-endian, which shardproof does not support")
        if header.shards not in range(1, _MOST_DATA_FILES + 1):
            raise ValueError(f"it claims {header.shards} data files")
        for number in range(header.shards):
            path = prefix.extended(f".data-{number:05}-of-{header.shards:05}")
            self._checkpoint.files.add(path)
            self._data.append(None)
            with self._checkpoint.noting_damage():
                self._data[-1] = whole(path, may_be_empty=True)

    def _read(self, key: bytes, name: str) -> None:
        entry = decode("BundleEntry", self._entries[key])
        dtype, shape = _DTYPES.get(entry.dtype, "bytes"), _shape(entry)
        parts = [self._slice(key, name, each, entry.dtype) for each in entry.slices]
        parts = parts or [((0,) * len(shape), entry)]
        if any(each.shard not in range(len(self._data)) for _, each in parts):
            raise ValueError(f"{name!r} lies in a data file that the header does not count")
        if any(self._data[each.shard] is None for _, each in parts):
            return  # That file is a problem already.
        for _, each in parts:
            self._used_bytes[self._region(each).path] += each.size
        if key == _OBJECT_GRAPH:
            (self._checkpoint.object_graph,) = self._strings(name, entry)
        elif dtype == "bytes":
            self.weights[name] = as_bytes(self._opaque(name, entry))
        elif not entry.slices:
            self.weights[name] = self._array(name, entry)
        else:
            pieces = [replace(self._array(name, x).pieces[0], start=start) for start, x in parts]
            self.weights[name] = DenseArray.in_pieces(name, dtype, shape, pieces)

    def _slice(self, key: bytes, name: str, where: Any, dtype: int) -> tuple[Shape, Any]:
        extents = [(x.start, x.length if x.HasField("length") else -1) for x in where.extents]
        if (stored := self._entries.get(slice_key(key, extents))) is None:
            raise Damaged(f"the index lists a slice of {name!r} that it does not hold")
        if (entry := decode("BundleEntry", stored)).dtype != dtype:
            raise ValueError(f"the slices of {name!r} differ in dtype")
        return checked_shape(start for start, _ in extents), entry

    def _region(self, entry: Any) -> Region:
        file = self._data[int(entry.shard)]
        assert file
        return file.part(entry.offset, entry.size)

    def _array(self, name: str, entry: Any) -> DenseArray:
        region, shape = self._region(entry), _shape(entry)
        if _DTYPES[entry.dtype] == "string":
            strings = self._strings(name, entry)
            self.strings.setdefault(name, []).extend(strings)
            cells = string_cells(strings)
            return DenseArray.whole("string", Piece.of(cells.reshape(shape), region.path.name))
        return in_order(_DTYPES[entry.dtype], shape, self._checked_later(name, entry))

    def _strings(self, name: str, entry: Any) -> list[bytes]:
        """Their lengths come first, then a checksum of those, and then their bytes."""
        source = BytesIO(self._region(entry).read())
        try:
            lengths = [varint(source) for _ in range(math.prod(_shape(entry)))]
            summed = np.array([x & 0xFFFFFFFF for x in lengths], "<u4").tobytes()
        except ValueError:
            raise self._failure(name, entry) from None
        start = source.tell()
        self._check(name, entry, summed + source.read())
        if start + 4 + sum(lengths) != entry.size:
            raise self._failure(name, entry)
        source.seek(start + 4)
        return list(map(source.read, lengths))

    def _opaque(self, name: str, entry: Any) -> Region:
        """Reads, say, the state of a tf.data iterator. Each element has a length and a checksum."""
        if entry.dtype != _VARIANT:
            return self._checked_later(name, entry)
        source, summed = BytesIO(self._region(entry).read()), []
        try:
            for _ in range(math.prod(_shape(entry))):
                size = varint(source)
                summed += [size.to_bytes(8, "little"), source.read(size + 4)]
        except (OverflowError, ValueError):
            raise self._failure(name, entry) from None
        self._check(name, entry, b"".join(summed))
        return self._region(entry)

    def _check(self, name: str, entry: Any, content: bytes) -> None:
        if CRC32C.extend(0, content) != unmasked(entry.crc32c):
            raise self._failure(name, entry)

    def _checked_later(self, name: str, entry: Any) -> Region:
        where, region = self._where(name, entry), self._region(entry)
        checksum = Checksum(where, region, CRC32C, unmasked(entry.crc32c))
        self._checkpoint.checksums.append(checksum)
        return checksum.region

    def _failure(self, name: str, entry: Any) -> Damaged:
        return Damaged(f"{self._where(name, entry)} fails its checksum")

    def _where(self, name: str, entry: Any) -> str:
        return f"{name.removesuffix(VARIABLE_SUFFIX)!r} in {self._region(entry).path.name}"


def _shape(entry: Any) -> Shape:
    return checked_shape(each.size for each in entry.shape.dimensions)
