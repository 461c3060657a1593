"""The digests of fingerprints of formats 1 and 2, which users have stored."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np

from shardproof._state.digest import mix

_BYTES_AT_ONCE = 1 << 18


def row_digests(keys: Any, rows: Any) -> Any:
    digests = mix(_of_strings(keys) if keys.dtype == object else keys.astype("i8").view("u8"))
    if not len(keys):
        return digests
    cells = _of_strings(rows.ravel()) if rows.dtype == object else np.ascontiguousarray(rows)
    content = cells.reshape(len(keys), -1).view("u1")
    width = -(-content.shape[1] // 8)
    columns = mix(np.arange(width, dtype="u8"))
    step = max(1, _BYTES_AT_ONCE // max(1, 8 * width))
    for start in range(0, len(keys), step):
        words = np.pad(content[start : start + step], [(0, 0), (0, -content.shape[1] % 8)]).view(
            "u8"
        )
        digests[start : start + step] += mix(words ^ columns).sum(axis=1, dtype="u8")
    return mix(digests)


def _of_strings(strings: Any) -> Any:
    return np.frombuffer(b"".join(hashlib.sha256(each).digest()[:8] for each in strings), "u8")
