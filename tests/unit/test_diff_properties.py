"""`diff` agrees with a comparison of dictionaries, whatever the shards and buckets."""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from shardproof._files.contents import Assumptions
from shardproof._files.diff import diff
from shardproof._files.formats.tfra import read_tables
from shardproof._files.inspection import inspect
from shardproof._files.matchup import Matchup
from shardproof._files.stores import StorePath
from shardproof._state import buckets
from shardproof._state.digest import row_digests

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=60)
RANKS = st.integers(1, 5)


@st.composite
def two_tables(draw):
    bits, width = draw(st.sampled_from([32, 64])), draw(st.sampled_from([2, 4, 12]))
    keys = st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    tables = st.dictionaries(
        keys, st.binary(min_size=width, max_size=width), min_size=1, max_size=40
    )
    first = draw(tables)
    kept = {key: row for key, row in first.items() if draw(st.integers(0, 9))}
    changed = {key: row[::-1] for key, row in kept.items() if not draw(st.integers(0, 5))}
    return f"int{bits}", first, draw(st.just(first) | tables.map(lambda x: x | kept | changed))


def write(folder, table, ranks, key_dtype, given):
    folder.mkdir()
    for rank in range(ranks):
        keys = [key for key in table if key % ranks == rank]
        np.array(keys, key_dtype).tofile(folder / f"t_mht_1of1_rank{rank}_size{ranks}-keys")
        rows = b"".join(table[key] for key in keys)
        (folder / f"t_mht_1of1_rank{rank}_size{ranks}-values").write_bytes(rows)
    return read_tables(StorePath.of(folder), given)


@SEEDED
@given(two_tables(), RANKS, RANKS, st.sampled_from([3, 1000]))
def test_the_counts_are_right(tables, first_ranks, second_ranks, bucket_keys):
    key_dtype, first, second = tables
    stated = Assumptions({None: key_dtype})
    with (
        tempfile.TemporaryDirectory() as at,
        mock.patch.object(buckets, "BUCKET_KEYS", bucket_keys),
    ):
        one = write(Path(at, "one"), first, first_ranks, key_dtype, stated)
        other = write(Path(at, "other"), second, second_ranks, key_dtype, stated)
        result = diff(Matchup(one, other).screen(lambda _: None), lambda _: None)
    (compared,) = result["compared"]
    expected = {
        "changed": {key for key in first if second.get(key, first[key]) != first[key]},
        "only_first": first.keys() - second.keys(),
        "only_second": second.keys() - first.keys(),
    }
    for name, keys in expected.items():
        assert compared[name]["count"] == len(keys)
        assert len(keys.intersection(compared[name]["keys"])) == min(3, len(keys))
    assert (result["verdict"] == "equal") == (first == second)


@SEEDED
@given(two_tables(), RANKS)
def test_a_healthy_table_has_no_problem_even_if_its_dtypes_must_be_guessed(tables, ranks):
    with tempfile.TemporaryDirectory() as at:
        checkpoint = write(Path(at, "one"), tables[1], ranks, tables[0], Assumptions())
        assert inspect(checkpoint, None, False, lambda _: None)["problems"] == []


@SEEDED
@given(two_tables())
def test_digests_add_up_alike_just_when_tables_are_equal(tables):
    def total(table, order):
        keys = np.array(list(table)[::order], tables[0])
        rows = np.array([np.frombuffer(table[key], "u1") for key in keys.tolist()])
        return row_digests(keys, rows).sum(dtype="u8")

    _, first, second = tables
    assert (total(first, 1) == total(second, -1)) == (first == second)
    rotated = dict(zip(first, [*list(first.values())[1:], next(iter(first.values()))], strict=True))
    assert (total(first, 1) == total(rotated, 1)) == (first == rotated)
