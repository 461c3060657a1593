"""Reads TFRA's key and value files. They record no dtypes or dims, so their sizes must tell."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import TypeVar

import numpy as np

from shardproof._files.contents import NO_CHECKSUM, Assumptions, Checkpoint
from shardproof._files.formats.tfra_files import TableFiles, list_files
from shardproof._files.formats.tfra_names import POLICY_SLOTS, TableName
from shardproof._files.stores import StorePath
from shardproof._files.tables import (
    KEY_BYTES,
    RULES,
    ShardPlace,
    StoredShard,
    StoredTable,
    look_like_strings,
    strays,
)
from shardproof._state.dtypes import cell_size
from shardproof._state.state import Part

T = TypeVar("T")
Family = dict[Part, TableFiles]  # A table and its slots.

_SAMPLE_BYTES = 24 * 100
_AMPLE_BYTES = 8 * 20


def read_tables(
    folder: StorePath, given: Assumptions, expected: Sequence[TableName] = ()
) -> Checkpoint:
    checkpoint = Checkpoint(f"the tables in {folder}")
    checkpoint.not_read.append("the checkpoint that they belong to")
    add_tables(folder, given, checkpoint, expected)
    return checkpoint


def add_tables(
    folder: StorePath, given: Assumptions, checkpoint: Checkpoint, expected: Sequence[TableName]
) -> None:
    checkpoint.not_read.append(NO_CHECKSUM.format("key and value files"))
    listed = list_files(folder, expected, checkpoint)
    for name, group in groupby(listed.items(), key=lambda item: item[0].name):
        _read_family(name, dict(group), given, checkpoint)


def _read_family(name: str, family: Family, given: Assumptions, checkpoint: Checkpoint) -> None:
    key_dtype, dtype, dim = (
        _setting(given.key_dtypes, name),
        _setting(given.dtypes, name),
        _setting(given.dims, name),
    )
    stated_width = dim and dim * cell_size(dtype or "float32")
    candidates = [key_dtype] if key_dtype else _key_dtypes(family)
    # Another key dtype is taken only if it explains every size. Otherwise a file is damaged.
    readings = [_measure(family, each, dtype, stated_width) for each in candidates]
    tables, problems = next((each for each in readings if not each[1]), readings[0])
    for table in tables:
        table.is_guessed = not dtype and table.part.slot not in POLICY_SLOTS
    checkpoint.tables += tables
    checkpoint.problems += problems
    if re.search(r"\[.+\]", name) and tables[0].rows:
        checkpoint.problems.append(
            f"table {name!r} would restore empty: TFRA finds its files with a pattern, in which "
            "brackets do not stand for themselves"
        )
    assumed = [
        (f"{tables[0].key_dtype} keys (--key-dtype)" if not key_dtype else ""),
        (f"{tables[0].dtype} rows (--dtype)" if not dtype else ""),
    ]
    if any(assumed):
        checkpoint.assumed.append(f"table {name!r} has {' and '.join(filter(None, assumed))}")


def _setting(values: Mapping[str | None, T], table: str) -> T | None:
    return values.get(table, values.get(None))


def _key_dtypes(family: Family) -> list[str]:
    """The likeliest first, by the first keys of each of the table's shards."""
    pairs = next(iter(family.values())).pairs
    samples = {place: pair.keys.head(_SAMPLE_BYTES) for place, pair in pairs.items()}
    if look_like_strings(b"".join(samples.values())):
        return ["string"]
    # Halves of int64 keys would each land on the right rank only by chance.
    is_sharded = any(place.ranks * place.devices > 1 for place in samples)
    is_ample = sum(map(len, samples.values())) >= _AMPLE_BYTES
    if is_sharded and _are_in_place(samples, 4) and (is_ample or not _are_in_place(samples, 8)):
        return ["int32", "int64"]
    return ["int64", "int32"]


def _are_in_place(samples: dict[ShardPlace, bytes], key_bytes: int) -> bool:
    for place, sample in samples.items():
        keys = np.frombuffer(sample, f"<i{key_bytes}", len(sample) // key_bytes)
        if len(set(keys)) < len(keys) or any(strays(keys, place, rule).any() for rule in RULES):
            return False
    return True


def _measure(
    family: Family, key_dtype: str, dtype: str | None, stated_width: int | None
) -> tuple[list[StoredTable], list[str]]:
    key_bytes = KEY_BYTES[key_dtype]
    sizes = {
        (part, place): (pair.keys.size, pair.values.size)
        for part, (_, pairs) in family.items()
        for place, pair in pairs.items()
    }
    widths = Counter(
        values * key_bytes // keys
        for (part, _), (keys, values) in sizes.items()
        if keys and values and not keys % key_bytes and not values * key_bytes % keys
        if part.slot not in POLICY_SLOTS
    )
    width = stated_width or max(widths, key=lambda each: (widths[each], each), default=0)
    dtype = dtype or next(x for x in ("float32", "float16", "int8") if not width % cell_size(x))
    tables, problems = [], []
    for part, (in_files, pairs) in family.items():
        own_dtype, own_width = ("int32", 4) if part.slot in POLICY_SLOTS else (dtype, width)
        tables.append(
            table := StoredTable(
                own_dtype,
                part=part,
                key_dtype=key_dtype,
                in_files=in_files,
                shards=[],
                row_bytes=own_width,
            )
        )
        for place, pair in pairs.items():
            keys, values = sizes[part, place]
            rows, odd_bytes = divmod(keys, key_bytes)
            if odd_bytes or values != rows * own_width or (rows and not values):
                problems.append(
                    f"{part} has a truncated shard on {place}: {keys:,} bytes of {key_dtype} keys "
                    f"do not go with {values:,} bytes of rows"
                    + (f", at {own_width} a row" if own_width else "")
                )
            elif own_width % cell_size(own_dtype):
                problems.append(
                    f"{part} has rows of {own_width} bytes, which cannot be {own_dtype}"
                )
            else:
                table.shards.append(StoredShard(place, key_dtype, *pair, rows))
    return tables, problems
