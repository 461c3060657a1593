"""TFRA's keys as they lie in its files, and the rules that give each its rank."""

from collections.abc import Callable

import numpy as np

from shardproof._files.contents import Place, Shard, rows_of
from shardproof._files.files import Array
from shardproof._rank.string_keys import LONGEST_STRING, STRING_BYTES, string_of

# A string is stored as TensorFlow holds it in memory. The low two bits of its first byte are 0 if
# the text follows in place, and the other six are then its length.
KEY_BYTES = {"int64": 8, "int32": 4, "string": STRING_BYTES}

Rule = Callable[[Array, int], Array]
RULES: dict[str, Rule] = {
    "cuda": lambda keys, count: (keys & 0x7FFFFFFF if keys.itemsize == 8 else keys) % count,
    "cpu": lambda keys, count: keys % count,
}
RULE_WORDS = {
    "cuda": "(key & 0x7fffffff) mod ranks, as in TensorFlow's CUDA builds",
    "cpu": "key mod ranks, as in TensorFlow's CPU builds",
}


def read_keys(shard: Shard, key_dtype: str, start: int, stop: int) -> Array:
    raw = rows_of(shard.keys, shard.rows, start, stop)
    if key_dtype != "string":
        return raw.view(f"<i{raw.shape[1]}").ravel()
    # What follows the text is whatever the memory held before.
    is_padding = (np.arange(raw.shape[1]) > raw[:, :1] >> 2) & (raw[:, :1] & 3 == 0)
    return np.where(is_padding, np.uint8(0), raw).view("S24").ravel()


def strays(keys: Array, place: Place, rule: str) -> Array:
    """Which of the keys belong elsewhere."""
    owner = RULES[rule]
    return np.asarray(
        (owner(keys, place.ranks) != place.rank) | (owner(keys, place.devices) != place.device)
    )


def are_addresses(keys: Array) -> Array:
    return np.asarray(keys.view("u1").reshape(-1, 24)[:, 0] & 3 != 0)


def look_like_strings(raw: bytes) -> bool:
    """Whether each record could be a string, and one is hardly anything else."""
    records = [raw[at : at + 24] for at in range(0, len(raw), 24)]
    convincing = False
    for record in records:
        head, capacity, address = np.frombuffer(record.ljust(24, b"\xff"), "<u8").tolist()
        size = record[0] >> 2
        if head & 3 == 1 and LONGEST_STRING < head >> 2 <= capacity < 1 << 24:
            convincing |= 1 << 24 < address < 1 << 56 and address % 8 == 0
        elif len(record) < 24 or head & 3 or size > LONGEST_STRING or record[1 + size]:
            return False
        else:
            text = record[1 : 1 + size].decode(errors="replace")
            convincing |= size > 1 and text.isprintable() and "\ufffd" not in text
    return convincing


def plain_key(key: np.generic) -> int | str:
    if not isinstance(key, bytes):
        return int(key.item())
    record = key.ljust(24, b"\0")
    if record[0] & 3:
        return f"<address {record[16:][::-1].hex()}>"
    return string_of(record)
