"""Verifies the checksums that a reader found, without reading their data a second time.

A checksum hears of each read of its bytes, whatever that is for. At the end only the gaps are read.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from shardproof._core.threads import in_threads
from shardproof._files.regions import Region
from shardproof._state.arrays import CHUNK_BYTES, Advance

_MOST_LISTED = 5
_SMALL_GAP = 1 << 16


class Crc(NamedTuple):
    extend: Callable[[int, bytes], int]  # From the checksum so far, and further bytes.
    polynomial: int  # With its bits reversed, as is usual: the highest is the coefficient of 1.


CRC32 = Crc(lambda so_far, content: zlib.crc32(content, so_far), 0xEDB88320)


class Checksum:
    """The data must be read through `region`."""

    def __init__(self, what: str, region: Region, crc: Crc, expected: int) -> None:
        self.what, self._crc, self._expected = what, crc, expected
        self.region = region._replace(listener=self.hear)
        self.runs: dict[int, tuple[int, int]] = {}  # From an offset to a size and its checksum.
        self._starts: dict[int, int] = {}  # Of runs, by their ends.

    def hear(self, offset: int, content: bytes) -> None:
        """Threads may call it together, since each run that it notes is right by itself."""
        start = self._starts.pop(offset, offset)
        size, value = self.runs.get(start, (0, 0))
        if start + size != offset:
            start, size, value = offset, 0, 0
        if size + len(content) > self.runs.get(start, (0, 0))[0]:
            self.runs[start] = size + len(content), self._crc.extend(value, content)
            self._starts[offset + len(content)] = start

    def gaps(self) -> Iterator[Region]:
        at, end = self.region.offset, self.region.offset + self.region.size
        for start in [*sorted(self.runs), end]:
            while at < start:
                size = min(CHUNK_BYTES, start - at)
                yield self.region.part(at - self.region.offset, size)
                at += size
            if at == start < end:
                at += self.runs[at][0]

    def holds(self) -> bool:
        at, value, polynomial = 0, 0, self._crc.polynomial
        while at < self.region.size:
            size, own = self.runs.get(self.region.offset + at) or self._run_at(at)
            value = (value and _times(value, _shift(size, polynomial), polynomial)) ^ own
            at += size
        return value == self._expected

    def _run_at(self, at: int) -> tuple[int, int]:
        """Reads a small gap, for which a thread would have cost more than it saves."""
        later = (x - self.region.offset for x in self.runs if x > self.region.offset + at)
        gap = self.region.part(at, min(at + CHUNK_BYTES, self.region.size, *later) - at)
        return gap.size, self._crc.extend(0, gap._replace(listener=None).read())


def failures(checksums: Sequence[Checksum], advance: Advance) -> list[str]:
    large = [gap for each in checksums for gap in each.gaps() if gap.size > _SMALL_GAP]
    at_once = max((gap.path.store.at_once for gap in large), default=1)
    for size in in_threads(lambda gap: len(gap.read()), large, at_once):
        advance(size)
    failed = [each for each in checksums if not each.holds()]
    listed = [f"{each.what} fails its checksum" for each in failed[:_MOST_LISTED]]
    if unlisted := len(failed) - len(listed):
        listed.append(f"{unlisted:,} more checksums fail")
    return listed


# A CRC is the remainder of a polynomial. That of two runs of bytes is the first run's, times x to
# the power of the second's count of bits, plus the second's.
@cache
def _shift(size: int, polynomial: int) -> int:
    if size == 1:
        return 1 << 23
    half = _shift(size // 2, polynomial)
    both = _times(half, half, polynomial)
    return _times(both, 1 << 23, polynomial) if size % 2 else both


def _times(one: int, other: int, polynomial: int) -> int:
    product = 0
    for bit in range(31, -1, -1):
        if one >> bit & 1:
            product ^= other
        other = other >> 1 ^ (polynomial if other & 1 else 0)
    return product
