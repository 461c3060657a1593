"""The checker and the shipped ledger, on drawn cases with drawn known bugs, in this process."""

import json
from pathlib import Path

import pytest

from shardproof.steps import Case, Damage, Restore, Save, Train
from simulation.trials import SUITES, catalogue_of, judge, try_case
from support import make_case, make_history

# Cases in which known bugs are easily taken for new ones.
INTERRUPTIONS = json.loads(Path(__file__).with_name("interruptions.json").read_text())


@pytest.mark.parametrize("name", INTERRUPTIONS)
def test_an_awkward_interruption_is_known(name):
    case, bugs = Case(**INTERRUPTIONS[name]["case"]), set(INTERRUPTIONS[name]["bugs"])
    new, known, _ = judge(case, bugs, lambda *_: None)
    assert (new, bool(known)) == ([], True)


def test_a_swap_of_two_kinds_of_file_is_known_by_either():
    """The record of the latest checkpoint is swapped with each of the save's other files."""
    swapped = set()
    for other in range(6):
        swap = Damage(how="swap", file="state", other=other)
        # With this name, the record is as long as the values of ten rows, so it passes for them.
        steps = [1, list(range(10)), Save(to="a/model.ckpt", label="a"), swap, 2, Restore(of="a")]
        case = make_history("damage", *steps, system="tfra-horovod", save_path="manager")
        new, known, _ = judge(case, {"has-no-manifest"}, lambda *_: None)
        assert new == []
        swapped |= {each.setting.past.other_file for each in known}
    assert "values" in swapped


def saved_beside_damage(harm):
    """One rank goes on from a damaged save of two, and saves beside that one's shards."""
    keys = list(range(12))
    steps = [2, keys, Save(label="a"), keys, Save(label="b"), harm, 1, Restore(), keys, Save()]
    model = {"system": "tfra-horovod", "save_path": "write", "optimizer": "adagrad"}
    return make_history("damage", *steps, 2, Restore(), **model)


HARMS = [Damage(how="flip", file=file, number=1) for file in ("keys", "values")]


@pytest.mark.parametrize("harm", HARMS, ids=lambda harm: harm.file)
def test_a_damaged_file_that_comes_back_later_is_known_only_if_both_causes_are(harm):
    case, bugs = saved_beside_damage(harm), {"shares-table-folders"}
    new, known, _ = judge(case, bugs, lambda *_: None)
    (later, *_) = [x for x in known if x.old_damage and not x.stale]
    assert new == []
    both = ["tfra-stale-shards", "tfra-tables-have-no-checksum"]
    assert sorted(each.id for each in catalogue_of(both).known(case, later)) == both
    assert [catalogue_of([name]).known(case, later) for name in both] == [[], []]


@pytest.mark.parametrize("slot", [None, "s0"])
def test_old_damage_excuses_no_row_that_its_file_does_not_account_for(slot):
    def zero_a_row(store, _):
        if store.ranks == 2:
            store.shard_of(("user", slot), 4)[4] = bytes(store.width("user"))

    new, *_ = judge(saved_beside_damage(HARMS[1]), {"shares-table-folders"}, zero_a_row)
    assert [(each.part.slot, each.setting.past.after_fault) for each in new] == [(slot, True)]


def test_lost_slots_excuse_no_wrong_row_that_was_not_trained():
    """Rank 1 loses its slots. The step after the restore trains its key 1, and not its key 3."""
    shape = {
        "slots": "after",
        "options": {"handing": "compiled"},
        "after": [Train(keys={"user": [1]})],
    }
    case = make_case([2, 2], suite="resume", system="tfra-horovod", **shape)

    def invent_a_slot_row(store, _):
        store.shard_of(("user", "s0"), 3)[3] = b"\x01" * store.width("user")

    new, known, _ = judge(case, {"loses-nested-slots"}, lambda *_: None)
    assert (new, "diverged" in {each.kind for each in known}) == ([], True)
    (new,), *_ = judge(case, {"loses-nested-slots"}, invent_a_slot_row)
    assert (new.kind, new.part.slot, new.keys) == ("diverged", "s0", [1, 3])


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.long
def test_known_bugs_raise_no_alarm_and_hide_no_other_fault(suite):
    trials = [try_case(suite, seed) for seed in range(16)]
    assert [title for each in trials for title in each.false_alarms] == []
    struck = [each for each in trials if each.struck]
    assert len(struck) > 9
    # docs/reference/limits.md says which faults these kinds of known damage still hide.
    assert [x for x in struck if not (x.seen or x.on_known_damage or x.mimics_a_known_bug)] == []
