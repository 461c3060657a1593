"""Puts strings into cells of a fixed size, so that they compare like any other bytes.

A string that is too long for its cell leaves its start and a digest of the whole there.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import Any

VALUE_BYTES = 64  # One byte of length, and then the text, padded.
KEY_BYTES = 24  # This is TensorFlow's layout of a string in memory, which TFRA's files keep.
LONGEST_KEY = 22
_DIGEST_BYTES = 12


def pack_strings(strings: Iterable[bytes]) -> bytes:
    """Returns a cell for each of the values."""
    room = VALUE_BYTES - 1
    return b"".join(
        bytes([min(len(each), 255)]) + _fitted(each, room, room).ljust(room) for each in strings
    )


def unpack_strings(cells: bytes) -> list[bytes]:
    starts = range(0, len(cells), VALUE_BYTES)
    return [cells[start + 1 : start + VALUE_BYTES][: cells[start]] for start in starts]


def key_cell(key: bytes) -> bytes:
    """Returns a byte with four times the key's length, and then the key."""
    text = _fitted(key, LONGEST_KEY, LONGEST_KEY + 1)
    return (bytes([len(text) << 2]) + text).ljust(KEY_BYTES, b"\0")


def key_in_words(cell: bytes) -> str:
    cell = cell.ljust(KEY_BYTES, b"\0")  # NumPy drops the zeros at the end.
    if cell[0] & 3:  # TensorFlow held the text elsewhere, and the cell points there.
        return f"<address {cell[16:][::-1].hex()}>"
    size = cell[0] >> 2
    text = cell[1 : 1 + size] if size <= LONGEST_KEY else cell[1:-_DIGEST_BYTES] + b"..."
    return text.decode(errors="backslashreplace")


def are_addresses(cells: Any) -> Any:
    """Tells, for an array of keys' cells, which of them point to a text that lay elsewhere."""
    return cells.view("u1").reshape(-1, KEY_BYTES)[:, 0] & 3 != 0


def _fitted(text: bytes, longest: int, room: int) -> bytes:
    if len(text) <= longest:
        return text
    return text[: room - _DIGEST_BYTES] + hashlib.sha256(text).digest()[:_DIGEST_BYTES]
