"""More faults of the detection benchmark. Each strikes only where a known bug of TFRA does too."""

import re

import numpy as np
from rare_faults import TARGET, fault, plant  # noqa: F401
from tfra_hooks import after_load, strike

KIND = "beside a known finding"


def keys_in(file, shard):
    return np.frombuffer(file.read_bytes(), shard.keys.dtype)


def kept_by_a_rollback(shard):
    """Which rows were in the live table and in none of its files (tfra-rollback-keeps-rows)."""
    saved = [key for file in shard.files for key in keys_in(file, shard)]
    return np.isin(shard.keys, shard.keys_before) & ~np.isin(shard.keys, saved)


def lacks_a_shard(shard):
    """Several bugs leave out a rank's files, and TFRA loads the rest without an error."""
    return shard.files and len(shard.files) < shard.saved_size


def has_stale_shards(shard):
    """Files of two rank counts lie side by side (tfra-stale-shards)."""
    return len({re.search(r"size(\d+)-keys$", file.name)[1] for file in shard.files}) > 1


def flip_a_bit(shard, which):
    rows = shard.rows.copy()
    rows.view("uint8")[np.flatnonzero(which)[:1], 0] ^= 1
    shard.rewrite(rows)


@fault(KIND, after_load)
def rows_that_a_rollback_keeps_become_zeros(shard):
    shard.rewrite(np.where(kept_by_a_rollback(shard)[:, None], 0, shard.rows))


@fault(KIND, after_load)
def a_rollback_that_keeps_rows_loses_another(shard):
    if (kept := kept_by_a_rollback(shard)).any():
        shard.lose(np.flatnonzero(~kept)[:1])


@fault(KIND, after_load)
def a_rollback_that_keeps_rows_adds_another(shard):
    if kept_by_a_rollback(shard).any():
        strike()
        key = np.array([shard.size * 1234567 + shard.rank], shard.keys.dtype)
        shard.variable.upsert(key, shard.rows[:1])


@fault(KIND, after_load)
def a_missing_shard_takes_a_row_of_another(shard):
    if lacks_a_shard(shard) and len(shard.keys) > 1:
        shard.lose(slice(1))


@fault(KIND, after_load)
def a_missing_shard_takes_all_the_others(shard):
    if lacks_a_shard(shard) and shard.is_slot:
        shard.lose()


@fault(KIND, after_load)
def a_missing_shard_shifts_the_other_rows(shard):
    if lacks_a_shard(shard):
        shard.rewrite(np.roll(shard.rows, 1, axis=0))


@fault(KIND, after_load)
def stale_shards_flip_a_bit(shard):
    if has_stale_shards(shard):
        flip_a_bit(shard, np.ones(len(shard.keys)))


@fault(KIND, after_load)
def stale_shards_lose_a_row(shard):
    if has_stale_shards(shard) and len(shard.keys) > 1:
        shard.lose(slice(1))


@fault(KIND, after_load)
def a_table_with_brackets_gains_a_row(shard):
    if re.search(r"\[.+\]", shard.name) and shard.rank == 0 and not len(shard.keys):
        strike()
        row = np.ones((1, shard.variable.dim), shard.rows.dtype)
        shard.variable.upsert(np.array([shard.size * 1234567], shard.keys.dtype), row)


@fault(KIND, after_load)
def an_altered_file_zeroes_a_row(shard):
    """The file loaded without an error (tfra-tables-have-no-checksum)."""
    if shard.has_altered_files:
        shard.rewrite(np.where(np.arange(len(shard.keys))[:, None] == 0, 0, shard.rows))
