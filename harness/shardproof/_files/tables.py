"""Tables whose keys and rows lie in files, and TFRA's rules that give each key its rank."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from shardproof._files.regions import Region
from shardproof._state import strings
from shardproof._state.dtypes import Array
from shardproof._state.state import KeyedRows, Part

# A string is stored as TensorFlow holds it in memory. The low two bits of its first byte are 0 if
# the text follows in place, and the other six are then its length.
KEY_BYTES = {"int64": 8, "int32": 4, "string": strings.KEY_BYTES}

Rule = Callable[[Array, int], Array]
RULES: dict[str, Rule] = {
    "cuda": lambda keys, count: (keys & 0x7FFFFFFF if keys.itemsize == 8 else keys) % count,
    "cpu": lambda keys, count: keys % count,
}
RULE_WORDS = {
    "cuda": "(key & 0x7fffffff) mod ranks, as in TensorFlow's CUDA builds",
    "cpu": "key mod ranks, as in TensorFlow's CPU builds",
}


@dataclass(frozen=True, order=True)
class ShardPlace:
    """Says which rank and device saved a shard, and of how many."""

    ranks: int
    devices: int
    rank: int
    device: int

    def __str__(self) -> str:
        device = f"device {self.device + 1} of {self.devices}"
        rank = f"rank {self.rank} of {self.ranks}"
        return rank if self.devices == 1 else device if self.ranks == 1 else f"{rank}, {device}"


@dataclass(frozen=True)
class StoredShard:
    place: ShardPlace
    key_dtype: str
    keys: Region
    values: Region
    rows: int

    @property
    def rank(self) -> int:
        return self.place.rank

    @property
    def row_bytes(self) -> int:
        return self.values.size // max(1, self.rows)

    def read_keys(self, start: int, stop: int) -> Array:
        raw = _rows_of(self.keys, KEY_BYTES[self.key_dtype], start, stop)
        if self.key_dtype != "string":
            return raw.view(f"<i{raw.shape[1]}").ravel()
        # What follows the text is whatever the memory held before.
        is_padding = (np.arange(raw.shape[1]) > raw[:, :1] >> 2) & (raw[:, :1] & 3 == 0)
        return np.where(is_padding, np.uint8(0), raw).view("S24").ravel()

    def read_rows(self, start: int, stop: int) -> Array:
        return _rows_of(self.values, self.row_bytes, start, stop)


@dataclass(eq=False, kw_only=True)
class StoredTable(KeyedRows):
    part: Part
    in_files: str  # The name under which it was saved, with an underscore for each slash.
    key_dtype: str
    shards: list[StoredShard]
    row_bytes: int  # It is 0 if no row shows it.
    is_in_files: ClassVar[bool] = True
    is_tfra: bool = True  # Otherwise it is a plain hash table of TensorFlow.


def _rows_of(region: Region, width: int, start: int, stop: int) -> Array:
    return region.part(start * width, (stop - start) * width).array().reshape(stop - start, width)


def strays(keys: Array, place: ShardPlace, rule: str) -> Array:
    """Tells which of the keys belong elsewhere."""
    owner = RULES[rule]
    return np.asarray(
        (owner(keys, place.ranks) != place.rank) | (owner(keys, place.devices) != place.device)
    )


def look_like_strings(raw: bytes) -> bool:
    """Tells whether each record could be a string, and one is hardly anything else."""
    records = [raw[at : at + 24] for at in range(0, len(raw), 24)]
    convincing = False
    for record in records:
        head, capacity, address = np.frombuffer(record.ljust(24, b"\xff"), "<u8").tolist()
        size = record[0] >> 2
        if head & 3 == 1 and strings.LONGEST_KEY < head >> 2 <= capacity < 1 << 24:
            convincing |= 1 << 24 < address < 1 << 56 and address % 8 == 0
        elif len(record) < 24 or head & 3 or size > strings.LONGEST_KEY or record[1 + size]:
            return False
        else:
            text = record[1 : 1 + size].decode(errors="replace")
            convincing |= size > 1 and text.isprintable() and "\ufffd" not in text
    return convincing
