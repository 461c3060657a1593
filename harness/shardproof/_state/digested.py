"""The state of a job that is too large to gather: digests of buckets, and rows left in files."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardproof._state.snapshot import Snapshot
from shardproof._state.state import Part


class Digested:
    def __init__(self, shards: list[Any]) -> None:
        self._shards = shards
        # For each part and bucket: the count of rows, and digests of their bytes and their ranks.
        self._totals: dict[Part, NDArray[np.uint64]] = {}
        for table in (table for shard in shards for table in shard["tables"]):
            part = Part("slot" if table["slot"] else "table", table["table"], table["slot"])
            own = np.stack([np.frombuffer(table[x], "u8") for x in ("counts", "sums", "homes")])
            self._totals[part] = self._totals.get(part, np.zeros_like(own)) + own

    @property
    def rows(self) -> dict[Part, int]:
        return {part: int(totals[0].sum()) for part, totals in self._totals.items()}

    def buckets_unlike(self, saved: "Digested") -> list[int]:
        """Those with other rows than were saved, or with a slot's row away from its table's."""
        unlike: set[int] = set()
        for part, totals in self._totals.items():
            expected = saved._totals.get(part, np.zeros_like(totals))
            table = self._totals.get(Part("table", part.name), totals)
            differs = (totals[:2] != expected[:2]).any(axis=0) | (totals[2] != table[2])
            unlike.update(np.flatnonzero(differs).tolist())
        return sorted(unlike)

    def fetch(self, buckets: Iterable[int]) -> Snapshot:
        """With only the rows in these buckets."""
        return Snapshot.gather(
            [
                shard | {"tables": [_fetch(table, buckets) for table in shard["tables"]]}
                for shard in self._shards
            ]
        )


def _fetch(table: dict[str, Any], buckets: Iterable[int]) -> dict[str, Any]:
    starts = np.cumsum([0, *np.frombuffer(table["counts"], "i8")])
    places = np.concatenate([np.arange(starts[each], starts[each + 1]) for each in buckets])
    keys, rows = (np.load(f"{table['file']}-{x}.npy", "r")[places] for x in ("keys", "rows"))
    return table | {"keys": keys.tolist(), "rows": rows.tobytes()}
