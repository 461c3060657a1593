"""Strings in cells of a fixed size, laid out as TFRA's key files have them."""

from __future__ import annotations

import hashlib

STRING_BYTES = 24
LONGEST_STRING = 22
_DIGEST_BYTES = 12


def string_cell(text: bytes) -> bytes:
    """Four times the length, and the text. One that is too long gives its start and a digest."""
    if len(text) > LONGEST_STRING:
        digest = hashlib.sha256(text).digest()[:_DIGEST_BYTES]
        text = text[: LONGEST_STRING + 1 - _DIGEST_BYTES] + digest
    return (bytes([len(text) << 2]) + text).ljust(STRING_BYTES, b"\0")


def string_of(cell: bytes) -> str:
    size = cell[0] >> 2
    text = cell[1 : 1 + size] if size <= LONGEST_STRING else cell[1:-_DIGEST_BYTES] + b"..."
    return text.decode(errors="backslashreplace")
