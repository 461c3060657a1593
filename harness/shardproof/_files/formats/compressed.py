"""Reads a pickle, or what `torch.save` wrote, that gzip, bzip2 or xz has compressed."""

import importlib
import zlib
from collections.abc import Iterator

from shardproof._files.contents import Checkpoint
from shardproof._files.files import Unsupported, Workspace, parsing, refuse_expansion, whole
from shardproof._files.formats.marks import compressor_of
from shardproof._files.formats.torch_save import add_saved
from shardproof._files.regions import Region
from shardproof._files.stores import StorePath
from shardproof._state.arrays import CHUNK_BYTES, Damaged


def read_compressed(path: StorePath, workspace: Workspace) -> Checkpoint:
    """Its bytes cannot be compared as they are, since gzip notes the time in them."""
    checkpoint = Checkpoint(str(path))
    with checkpoint.noting_damage(), parsing(path):
        inner = workspace.store(_decompressed(whole(path)))
        if inner.head(262)[257:] == b"ustar":
            raise Unsupported("a compressed tar archive")
        add_saved("", inner, path.name, checkpoint, workspace)
    checkpoint.not_read.clear()  # All three have a checksum.
    return checkpoint


def _decompressed(file: Region) -> Iterator[bytes]:
    name = compressor_of(file.path)
    size, errors = 0, (EOFError, OSError, zlib.error, importlib.import_module("lzma").LZMAError)
    with file.open() as source, importlib.import_module(name).open(source) as opened:
        while True:
            try:
                chunk = opened.read(CHUNK_BYTES)
            except errors as error:
                raise Damaged(f"{file.path.name} is truncated or damaged: {error}") from None
            if not chunk:
                return
            refuse_expansion(size := size + len(chunk), file.size)
            yield chunk
