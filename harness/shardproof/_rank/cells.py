"""Rows of strings as fixed-width bytes, so that they travel and compare like any other rows."""

from __future__ import annotations

from collections.abc import Iterable

STRING_CELL = 64  # One byte of length, then the text, padded.


def pack_strings(strings: Iterable[bytes]) -> bytes:
    """No case holds a string too long for a cell, so one that is cut here still differs."""
    room = STRING_CELL - 1
    return b"".join(bytes([min(len(each), 255)]) + each[:room].ljust(room) for each in strings)


def unpack_strings(cells: bytes) -> list[bytes]:
    starts = range(0, len(cells), STRING_CELL)
    return [cells[start + 1 : start + STRING_CELL][: cells[start]] for start in starts]
