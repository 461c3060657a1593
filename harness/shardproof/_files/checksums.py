"""Verifies the checksums that a reader found. They are left until now, since they take time."""

import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from shardproof._core.threads import result_of, submit
from shardproof._files.files import Region
from shardproof._state.arrays import Advance
from shardproof._state.buckets import THREADS

_MOST_LISTED = 5


class Checksum(NamedTuple):
    what: str
    region: Region
    extend: Callable[[int, Any], int]  # From the checksum so far, and further bytes.
    expected: int


def extend_crc32(so_far: int, content: Any) -> int:
    return zlib.crc32(content, so_far)


def failures(checksums: Sequence[Checksum], advance: Advance) -> list[str]:
    def holds(checksum: Checksum) -> bool:
        value = 0
        for chunk in checksum.region.chunks():
            value = checksum.extend(value, chunk)
            advance(len(chunk))
        return value == checksum.expected

    pool = ThreadPoolExecutor(THREADS)
    try:
        checks = [(each, submit(pool, holds, each)) for each in checksums]
        failed = [each for each, check in checks if not result_of(check)]
    finally:
        pool.shutdown(cancel_futures=True)
    listed = [f"{each.what} fails its checksum" for each in failed[:_MOST_LISTED]]
    if unlisted := len(failed) - len(listed):
        listed.append(f"{unlisted:,} more checksums fail")
    return listed
