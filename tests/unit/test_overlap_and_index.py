import numpy as np
import pytest

from shardproof._check.error_summary import error_summary
from shardproof._check.saves import check_index
from shardproof._check.snapshots import differences_between
from shardproof._play.location import Location
from shardproof._play.overlapping_save import closest_mixture
from shardproof._rank.arrays import replica, table_shard
from shardproof._state.snapshot import Snapshot

SETTING = Location(step="restore", saved_ranks=1)


def state(rows, counter=0):
    table = table_shard("user", None, list(rows), np.array(list(rows.values()), "float32"))
    return Snapshot.gather([{"tables": [table], "replicas": [replica("step", "counter", counter)]}])


@pytest.mark.parametrize(
    ("rows", "counter", "wrong"),
    [
        ({1: [1, 1], 2: [4, 4]}, 11, []),
        ({1: [1, 2], 2: [4, 4]}, 10, [[1]]),  # A row that was torn never existed.
        ({1: [3, 3], 2: [3, 3]}, 13, [[1]]),  # Nor did another key's.
        ({1: [2, 2]}, 14, [[2], [None]]),
    ],
)
def test_a_save_during_a_step_may_hold_each_row_from_before_or_after(rows, counter, wrong):
    before, after = state({1: [1, 1], 2: [3, 3]}, 10), state({1: [2, 2], 2: [4, 4]}, 13)
    actual = state(rows, counter)
    differences = differences_between(closest_mixture(before, after, actual), actual, SETTING)
    assert [each.keys for each in differences] == wrong


@pytest.mark.parametrize(
    ("listed", "problems"),
    [
        ("a1 b2", []),
        ("a1", ["'b' to no file"]),
        ("a1 b2 c2", ["'c' to a file that lacks it"]),
        ("a1 b2 b2", ["'b' more than once"]),
        ("a1 b1", ["'b' to a file that lacks it", "'b' to no file, or another"]),
    ],
)
def test_an_index_names_each_weight_once_in_its_file(listed, problems):
    index = {"listed": list(map(list, listed.split())), "held": [["a", "1"], ["b", "2"]]}
    for difference, words in zip(check_index(index, SETTING), problems, strict=True):
        assert words in difference.problem


def test_the_gist_of_an_error_is_its_cause():
    error = """InvalidArgumentError: Graph execution error:

Detected at node RestoreV2 defined at (most recent call last):
  File "job.py", line 98, in restore

Dtype half not supported.
\t [[{{node RestoreV2}}]]"""
    assert error_summary(error) == "InvalidArgumentError: Dtype half not supported."
