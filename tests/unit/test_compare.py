import numpy as np
import pytest

from shardproof._cases.case import Table
from shardproof._cases.rows import awkward_rows, seeded_rows
from shardproof._check.difference import Difference
from shardproof._check.snapshots import compare_lookups, differences_between
from shardproof._ledger.new_findings import symptom_of
from shardproof._play.location import Location
from shardproof._state.dtypes import float_info
from shardproof._state.snapshot import Snapshot
from shardproof._state.state import Copy, Part, contents_of, split_rows
from shardproof._state.strings import pack_strings, unpack_strings

SETTING = Location(step="restore", saved_ranks=2, restored_ranks=2)
TABLE, SLOT, WEIGHT = Part("table", "user"), Part("slot", "user", "m"), Part("weight", "w")
ONE, TWO, NAN = 0x3F800000, 0x40000000, 0x7FC00001


def contents(*rows, dtype="float32"):
    """From (key, rank, bits) triples."""
    copies = {}
    for key, rank, bits in rows:
        copies.setdefault(key, []).append(Copy(rank, np.array(bits, "uint32").tobytes()))
    return contents_of(WEIGHT if None in copies else TABLE, dtype, copies)


def state(changes=()):
    parts = {
        TABLE: contents((1, 0, ONE), (2, 1, NAN)),
        SLOT: contents((1, 0, TWO), (2, 1, 0)),
        WEIGHT: contents((None, 0, ONE), (None, 1, ONE)),
        **dict(changes),
    }
    return Snapshot({part: each for part, each in parts.items() if each}, 2)


def test_rows_may_move_and_change_order():
    moved = {TABLE: contents((2, 0, NAN), (1, 1, ONE)), SLOT: contents((2, 0, 0), (1, 1, TWO))}
    assert list(differences_between(state(), state(moved), SETTING)) == []


@pytest.mark.parametrize(("bits", "kinds"), [(TWO, []), (0, ["changed-bits"])])
def test_a_key_that_had_two_owners_comes_back_as_one_of_them_had_it(bits, kinds):
    saved = state({TABLE: contents((1, 0, ONE), (1, 1, TWO), (2, 1, NAN))})
    actual = state({TABLE: contents((1, 0, bits), (2, 1, NAN))})
    assert [each.kind for each in differences_between(saved, actual, SETTING)] == kinds


@pytest.mark.parametrize(
    ("part", "actual", "kind"),
    [
        (TABLE, contents((1, 0, ONE)), "missing-rows"),
        (TABLE, contents((1, 0, ONE), (2, 1, NAN), (3, 0, ONE)), "extra-rows"),
        (TABLE, contents((1, 0, ONE + 1), (2, 1, NAN)), "changed-bits"),
        (TABLE, contents((1, 0, ONE), (2, 1, NAN + 1)), "changed-bits"),
        (TABLE, contents((1, 0, NAN), (2, 1, ONE)), "changed-bits"),
        (TABLE, contents((1, 0, [ONE, ONE]), (2, 1, NAN)), "changed-bits"),
        (TABLE, contents((1, 0, ONE), (2, 1, NAN), dtype="int32"), "changed-bits"),
        (TABLE, contents((1, 0, ONE), (1, 1, ONE), (2, 1, NAN)), "misplaced-rows"),
        (SLOT, contents((1, 0, TWO), (2, 1, 0x80000000)), "changed-bits"),
        (SLOT, contents((1, 1, TWO), (2, 1, 0)), "misplaced-rows"),
        (SLOT, None, "missing-state"),
        (WEIGHT, contents((None, 0, ONE), (None, 1, TWO)), "changed-bits"),
        (WEIGHT, contents((None, 0, ONE)), "missing-state"),
        (WEIGHT, None, "missing-state"),
    ],
)
def test_each_fault_is_seen_as_itself(part, actual, kind):
    found = differences_between(state(), state({part: actual}), SETTING)
    assert [(each.kind, each.part) for each in found] == [(kind, part)]


def test_a_lazy_slot_may_be_absent_but_not_wrong():
    assert not list(differences_between(state(), state({SLOT: None}), SETTING, ["slot"]))
    assert list(differences_between(state(), state({SLOT: contents()}), SETTING, ["slot"]))


def test_the_message_has_table_slot_key_ranks_numbers_and_bits():
    expected = state({SLOT: contents((1, 0, [ONE, TWO]))})
    (found,) = differences_between(
        expected, state({SLOT: contents((1, 0, [ONE, TWO + 1]))}), SETTING
    )
    assert found.description == (
        "slot 'm' of table 'user': 1 of 1 rows changed, after the restore. "
        "2 ranks saved, and 2 ranks restored."
    )
    assert str(found.examples[0]) == (
        "key 1, from column 1, is [2.0000002] (bits 0x40000001) on rank 0, "
        "but should be [2.0] (bits 0x40000000) on rank 0"
    )


@pytest.mark.parametrize(
    ("stored", "read", "fine"),
    [
        (ONE, ONE, True),
        (0x80000000, 0, True),
        (1, 0, True),
        (0x7F800001, NAN, True),
        (ONE, ONE + 1, False),
        (0x00800000, 0, False),
        (1, 2, False),
        (NAN, 0, False),
        (0x7F800000, NAN, False),
    ],
)
def test_a_lookup_may_differ_only_as_adding_to_zero_does(stored, read, fine):
    looked_up = contents((1, 0, stored), (1, 1, read))
    found = list(compare_lookups(TABLE, contents((1, 0, stored)), looked_up, SETTING))
    assert [each.kind for each in found] == ([] if fine else ["misplaced-rows"])


def test_a_crash_keeps_its_symptom_when_names_and_numbers_change():
    def symptom(error):
        return symptom_of(Difference(kind="crash", setting=SETTING, problem="", error=error))

    assert symptom("OSError: no file a/b-1 on 2") == symptom("OSError: no file 'c' on 30")
    assert symptom("OSError: no file") != symptom("OSError: bad shape")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_rows_differ_and_planted_ones_are_awkward(dtype):
    table, keys = Table(name="user", dtype=dtype, dim=4), range(100)
    assert len(set(split_rows(seeded_rows(table, keys), 100))) == 100
    planted = np.frombuffer(awkward_rows(table, keys), dtype)
    with np.errstate(invalid="ignore"):
        assert np.any((planted == 0) & np.signbit(planted))
        assert np.any(np.isinf(planted))
        assert np.any((planted != 0) & (abs(planted) < float_info(dtype).smallest_normal))
        assert len({each.tobytes() for each in planted[np.isnan(planted)]}) > 20


def test_string_rows_keep_their_length_and_every_byte():
    strings = [b"", b" ", b"a\0", b"\xff" * 63]
    assert unpack_strings(pack_strings(strings)) == strings
    assert pack_strings([b"a" * 63]) != pack_strings([b"a" * 64])
    assert pack_strings([b"a" * 300]) != pack_strings([b"a" * 299 + b"b"])
