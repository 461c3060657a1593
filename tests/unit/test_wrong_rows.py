"""The facts with which a ledger entry predicts its damage."""

import ml_dtypes
import numpy as np
import pytest

from shardproof._check.restores import judge_restores
from shardproof._check.rows_in_files import note_damage, note_written
from shardproof._check.snapshots import differences_between
from shardproof._check.wrong_rows import WrongRows, has_own_rows
from shardproof._play.history import DamagedBytes, Play, Restored
from shardproof._play.location import Location
from shardproof._rank.arrays import replica, table_shard
from shardproof._state.snapshot import Snapshot
from shardproof.system import FileLayout

SETTING = Location(step="restore", saved_ranks=1)
SAVED = {1: [0.1, 0.2], 2: [0.3, 0.4]}


def raw(values, dtype="float32"):
    return np.array(values, dtype).tobytes()


def state(user):
    tables = {"user": user, "item": {1: [7, 8]}}
    shards = [table_shard(k, None, list(v), np.float32([*v.values()])) for k, v in tables.items()]
    return Snapshot.gather([{"tables": shards, "replicas": []}])


def described(rows):
    saved, actual = state(SAVED), state(rows)
    (difference,) = differences_between(saved, actual, SETTING)
    others, before = [state({1: [5, 6], 3: [3, 3]})], state({1: [9, 1]})
    damaged = DamagedBytes(raw([0.1, 0.2, 11, 12]), raw([0.1, -0.2, 11, 12]), frozenset())
    return WrongRows(saved, actual, others, before, damaged).describe(difference)


@pytest.mark.parametrize(
    ("row", "holds"),
    [
        ([9, 1], "previous-value"),
        ([5, 6], "another-save"),
        ([0, 0], "zeros"),
        ([0.1, 0.1], "first-column"),
        (np.float16(SAVED[1]), "float16"),
        (SAVED[2], "another-key"),
        ([7, 8], "another-part"),
        ([0.1, 6], "mixed-saves"),
        (np.array(SAVED[1], ml_dtypes.bfloat16), "cast"),
        ([np.float16(0.1), 1], "partly-previous"),
        ([0.1, -0.2], "flipped-bit"),
        ([-0.1, 0.2], "one-bit-off"),
        ([11, 12], "damaged-bytes"),
        ([13, 13], "other"),
    ],
)
def test_what_a_changed_row_holds(row, holds):
    assert described(SAVED | {1: row}).holds[0] == holds


@pytest.mark.parametrize(
    ("rows", "stale", "holds"),
    [
        (SAVED | {1: [5, 6]}, True, "another-save"),
        ({1: SAVED[1]}, True, "nothing"),
        ({2: SAVED[2]}, False, "nothing"),
        (SAVED | {1: [6, 6]}, False, "other"),
        (SAVED | {3: [3, 3]}, True, "another-save"),
        (SAVED | {4: [4, 5]}, False, "never-saved"),
        (SAVED | {3: [3, 4]}, True, "other"),  # Only `holds` looks at the bits of an extra row.
    ],
)
def test_only_what_another_save_held_is_stale(rows, stale, holds):
    found = described(rows)
    assert (found.stale, found.holds[0], found.pieces) == (stale, holds, [])


@pytest.mark.parametrize(("values", "holds"), [(SAVED[1], ("cast",)), ([0.1, 0.25], ())])
def test_a_part_in_another_dtype_is_a_cast_only_if_its_values_are(values, holds):
    def scalar(value):
        return Snapshot.gather([{"tables": [], "replicas": [replica("a", "dense-slot", value)]}])

    saved, actual = scalar(np.float32(SAVED[1])), scalar(np.float16(values))
    (difference,) = differences_between(saved, actual, SETTING)
    assert WrongRows(saved, actual, [], None, None).describe(difference).holds == holds


def test_rows_that_hold_different_things_are_pieces_of_any_kind_that_the_whole_is_given():
    whole = described({1: [5, 6], 2: [0, 0]}).model_copy(update={"kind": "silent-damage"})
    assert (whole.stale, whole.holds) == (False, ())
    assert [(each.kind, each.stale, each.holds[0], each.keys) for each in whole.pieces] == [
        ("silent-damage", True, "another-save", [1]),
        ("silent-damage", False, "zeros", [2]),
    ]


@pytest.mark.parametrize(
    ("shards", "was_written"),
    [
        ([raw([2], "int64") + raw(SAVED[2])], True),
        ([raw([2], "int32") + raw(SAVED[2])], True),
        ([raw([2], "int64")], False),
        ([raw([2], "int64"), raw(SAVED[2])], False),
    ],
)
def test_a_missing_row_was_written_if_one_shard_has_its_key_and_value(shards, was_written):
    (difference,) = differences_between(state(SAVED), state({1: SAVED[1]}), SETTING)
    assert note_written(difference, state(SAVED), shards, FileLayout()).was_written == was_written


@pytest.mark.parametrize(
    ("rows", "has_own"), [({}, False), ({1: SAVED[1], 2: [5, 6]}, False), ({2: SAVED[2]}, True)]
)
def test_only_a_row_that_no_other_save_had_shows_that_a_saves_files_exist(rows, has_own):
    other = state({1: SAVED[1], 2: [5, 6]})
    assert has_own_rows(state(rows), state(SAVED), [other]) == has_own


@pytest.mark.parametrize(("lost", "is_flipped"), [(1, False), (2, True)])
def test_a_flip_in_a_file_of_keys_accounts_for_that_key_alone(lost, is_flipped):
    damaged = DamagedBytes(raw([1, 2], "int64"), raw([1, 2 + 2**40], "int64"), frozenset())
    saved, actual = state(SAVED), state({k: v for k, v in SAVED.items() if k != lost})
    (difference,) = differences_between(saved, actual, SETTING)
    assert note_damage(damaged, difference, saved, actual).flipped_key == is_flipped


@pytest.mark.parametrize(("order", "is_found"), [("big", True), ("little", False)])
def test_keys_are_looked_for_in_the_byte_order_that_the_system_declares(order, is_found):
    layout = FileLayout(key_order=order)
    damaged = DamagedBytes(raw([1, 2], ">i8"), raw([1, 6], ">i8"), frozenset(), layout)
    restore = Restored(SETTING, state(SAVED), state({1: SAVED[1]}), [], [], [], damaged=damaged)
    restore.written, restore.layout = [raw([2], ">i4") + raw(SAVED[2])], layout
    ((_, (lost,)),) = judge_restores(Play([restore]))
    assert (lost.flipped_key, lost.was_written) == (is_found, is_found)


@pytest.mark.parametrize(("keys_a_block", "is_cut"), [(2, True), (3, False)])
def test_a_shard_is_cut_at_the_blocks_that_the_system_declares(keys_a_block, is_cut):
    saved, actual = (state({key: [key, 1] for key in range(count)}) for count in (5, 4))
    layout = FileLayout(keys_a_block=keys_a_block)
    restore = Restored(SETTING, saved, actual, [], [], [], layout=layout)
    ((_, (lost,)),) = judge_restores(Play([restore]))
    assert lost.cut_shard == is_cut


@pytest.mark.parametrize("fields", [{"keys_a_block": 0}, {"key_order": "x"}, {"shard_ending": "("}])
def test_a_layout_that_cannot_be_used_is_refused_as_it_is_declared(fields):
    with pytest.raises(ValueError, match=next(iter(fields))):
        FileLayout(**fields)
