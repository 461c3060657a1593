"""Reads the .index file of a TensorFlow checkpoint, which is a LevelDB table of sorted keys."""

from collections.abc import Iterator, Sequence
from io import BytesIO

import google_crc32c

from shardproof._files.checksums import Crc
from shardproof._files.files import index_bytes, whole
from shardproof._files.formats.marks import TABLE_MARK
from shardproof._files.stores import StorePath
from shardproof._state.arrays import Damaged

CRC32C = Crc(google_crc32c.extend, 0x82F63B78)
_FOOTER_BYTES = 48
_SNAPPY = 1
_MOST_GROWTH = 32
_MASK = 0xA282EAD8
# A key is stored in full at least every 16 entries, and otherwise shares a prefix with the last.
_MOST_KEY_GROWTH = 64


def read_index(path: StorePath) -> dict[bytes, bytes]:
    content = index_bytes(whole(path))
    if len(content) < _FOOTER_BYTES or not content.endswith(TABLE_MARK):
        raise Damaged(f"{path.name} is truncated")
    footer = BytesIO(content[-_FOOTER_BYTES:])
    _, index = (_block(content, varint(footer), varint(footer), path) for _ in range(2))
    entries: dict[bytes, bytes] = {}
    end = 0
    for _, handle in _entries(index):
        source = BytesIO(handle)
        offset, size = varint(source), varint(source)
        if offset < end:
            raise ValueError("its blocks overlap")
        end = offset + size
        entries.update(_entries(_block(content, offset, size, path)))
    return entries


def varint(source: BytesIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = source.read(1) or _cut_short()
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("a number in it is too long")


def unmasked(stored: int) -> int:
    """A checksum is stored rotated and shifted, so that data which holds checksums sums well."""
    rotated = (stored - _MASK) & 0xFFFFFFFF
    return (rotated >> 17 | rotated << 15) & 0xFFFFFFFF


def slice_key(name: bytes, extents: Sequence[tuple[int, int]]) -> bytes:
    """Returns the key of one slice of a partitioned variable, in TensorFlow's OrderedCode."""
    escaped = b"".join({0: b"\0\xff", 255: b"\xff\0"}.get(byte, bytes([byte])) for byte in name)
    rank = bytes([1, len(extents)]) if extents else b"\0"
    return b"\0" + escaped + b"\0\1" + rank + b"".join(_signed(x) for each in extents for x in each)


def _signed(value: int) -> bytes:
    """Two's complement in as few bytes as leave room for one leading bit for each byte."""
    size = max(value, ~value).bit_length() // 7 + 1
    return (value % (1 << 8 * size) ^ ((1 << size) - 1) << 7 * size).to_bytes(size, "big")


def _block(content: bytes, offset: int, size: int, path: StorePath) -> bytes:
    """After a block come a byte that says how it is compressed, and the checksum of both."""
    block, trailer = (
        content[offset : offset + size + 1],
        content[offset + size + 1 : offset + size + 5],
    )
    if len(trailer) < 4 or CRC32C.extend(0, block) != unmasked(int.from_bytes(trailer, "little")):
        raise Damaged(f"{path.name} fails its checksum")
    if block[-1] not in (0, _SNAPPY):
        raise ValueError("it is compressed in an unknown way")
    return _decompressed(block[:-1]) if block[-1] else block[:-1]


def _decompressed(block: bytes) -> bytes:
    """The format allows Snappy for each block, and TensorFlow's reader takes it."""
    import cramjam

    if varint(BytesIO(block)) > _MOST_GROWTH * len(block):
        raise ValueError("a block in it claims more than Snappy can unpack from it")
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise ValueError(error) from None


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    end = len(block) - 4 * (1 + int.from_bytes(block[-4:], "little"))
    if end < 0:
        _cut_short()
    source, key, key_bytes = BytesIO(block[:end]), b"", 0
    while source.tell() < end:
        shared, new, size = varint(source), varint(source), varint(source)
        key_bytes += shared + new
        if shared > len(key) or source.tell() + new + size > end:
            _cut_short()
        if key_bytes > _MOST_KEY_GROWTH * end:
            raise ValueError("its keys unfold to far more data than it holds")
        key = key[:shared] + source.read(new)
        yield key, source.read(size)


def _cut_short() -> bytes:
    raise ValueError("an entry in it is cut short")
