"""Reads what `flax.serialization.to_bytes` writes: MessagePack, with an extension for arrays."""

import re
from typing import Any

import msgpack

from shardproof._files.contents import NO_CHECKSUM, Checkpoint
from shardproof._files.files import Unsupported, Workspace, parsing, whole
from shardproof._files.regions import Region, in_order, joined_and_shaped
from shardproof._files.stores import StorePath
from shardproof._state.arrays import Damaged, DenseArray, checked_shape
from shardproof._state.dtypes import numpy_dtype
from shardproof._state.trees import Tree

_ARRAY, _COMPLEX, _SCALAR = 1, 2, 3  # Flax's codes.
_CHUNKED = "__msgpack_chunked_array__"
_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|bfloat16|complex(64|128)|float8_\w+")
# By their first byte: how many bytes give the length, or else the length itself.
_EXTENSIONS = {0xC7: 1, 0xC8: 2, 0xC9: 4}
_FIXED_EXTENSIONS = {0xD4: 1, 0xD5: 2, 0xD6: 4, 0xD7: 8, 0xD8: 16}
_BINARIES = {0xC4: 1, 0xC5: 2, 0xC6: 4}
_MAPS, _LISTS = {*range(0x80, 0x90), 0xDE, 0xDF}, {*range(0x90, 0xA0), 0xDC, 0xDD}


def read_msgpack(path: StorePath, _: Workspace) -> Checkpoint:
    checkpoint = Checkpoint(str(path), not_read=[NO_CHECKSUM.format("msgpack files")])
    with checkpoint.noting_damage(), parsing(path):
        cursor = _Cursor(whole(path))
        root = cursor.only_value()
        checkpoint.add_tree("", root, Tree(cursor.region.size))
    return checkpoint


class _Cursor:
    """msgpack would load each array whole, so it is given only what lies between them."""

    def __init__(self, region: Region) -> None:
        self.region, self.at = region, 0

    def only_value(self) -> Any:
        value = self.value()
        if self.at < self.region.size:
            raise ValueError("it goes on after its end")
        return value

    def value(self) -> Any:
        (mark,) = self.region.part(self.at, 1).read()
        if mark in _MAPS:
            pairs = ((self.value(), self.value()) for _ in range(self._unpacked("read_map_header")))
            fields = dict(pairs)
            return _unchunked(fields) if _CHUNKED in fields else fields
        if mark in _LISTS:
            return [self.value() for _ in range(self._unpacked("read_array_header"))]
        if mark not in _EXTENSIONS and mark not in _FIXED_EXTENSIONS:
            return self._unpacked("unpack")
        self.at += 1
        size = _FIXED_EXTENSIONS.get(mark) or self._number(_EXTENSIONS[mark])
        code = self._number(1)
        return _Cursor(self._taken(size))._extension(code)

    def _extension(self, code: int) -> Any:
        if code == _COMPLEX:
            return repr(complex(*self.only_value()))
        if code not in (_ARRAY, _SCALAR):
            raise Unsupported(f"MessagePack with the extension {code}, which is not Flax's")
        if self._unpacked("read_array_header") != 3:
            raise ValueError("an array in it is not a shape, a dtype and bytes")
        shape, dtype = checked_shape(self.value()), self.value()
        data = self._taken(self._number(_BINARIES[self._number(1)]))
        if self.at < self.region.size:
            raise ValueError("an array in it goes on after its bytes")
        if not _DTYPE.fullmatch(dtype):
            raise Unsupported(f"MessagePack with an array of {dtype[:40]!r}")
        array = in_order(dtype, shape, data)
        is_number = code == _SCALAR and not shape and numpy_dtype(dtype).kind in "biuf"
        return data.array().view(numpy_dtype(dtype)).item() if is_number else array

    def _unpacked(self, method: str) -> Any:
        with self.region.part(self.at, self.region.size - self.at).open(256) as file:
            unpacker = msgpack.Unpacker(file, read_size=256)
            try:
                value = getattr(unpacker, method)()
            except msgpack.OutOfData:
                raise Damaged(f"{self.region.path.name} is truncated") from None
            except msgpack.BufferFull:
                raise ValueError("it has a string of more than 100 MiB") from None
        self.at += unpacker.tell()
        return value

    def _number(self, size: int) -> int:
        return int.from_bytes(self._taken(size).read(), "big")

    def _taken(self, size: int) -> Region:
        self.at += size
        return self.region.part(self.at - size, size)


def _unchunked(fields: dict[str, Any]) -> DenseArray:
    """Flax cuts an array of more than 1 GiB into runs."""
    shape, runs = (
        [x[str(at)] for at in range(len(x))] for x in (fields["shape"], fields["chunks"])
    )
    return joined_and_shaped("an array", runs, checked_shape(shape))
