"""What an operator does after a fault, on a store that is correct until a fault is planted."""

import pytest

from shardproof._cases.steps import Damage, Interruption, Restore, Save
from shardproof._check.difference import Difference
from shardproof._core.registry import all_systems
from shardproof._play.location import CheckpointFacts, Location
from shardproof._search.shrinking.history_passes import as_round_trip
from support import make_history

RESTORES = "restored state with saved state"
EMPTIED = Damage(how="empty", file="shard")


def after_damage(save_path, harm=EMPTIED):
    steps = [1, [1], Save(label="a"), [1, 2], Save(label="b"), harm]
    steps += [2, Restore(), [3], Save(), 1, Restore()]
    return make_history("damage", *steps, system="loading", save_path=save_path)


@pytest.mark.parametrize(
    ("save_path", "rows_of_each_restore"),
    # Before the damage, a job restores the last save, and the one before if it is still there.
    [("numbered", [2, 1, 1, 2]), ("overwrite", [2, 1])],
)
def test_a_refused_job_tries_the_save_before_and_then_starts_afresh(
    toy, save_path, rows_of_each_restore
):
    result = toy.replay(after_damage(save_path))
    coverage = result.report["coverage"]
    assert (result.status, coverage["histories"]["after_fault"]) == (0, 1), result
    assert sum(coverage["rank_pairs"].values()) == len(rows_of_each_restore)
    assert coverage["compared"]["rows"] == sum(rows_of_each_restore)


def test_a_save_that_trips_over_what_the_fault_left_is_a_finding(toy):
    result = toy.replay(after_damage("numbered"), TOY_FAULT="trips-over-empty-files")
    (finding,) = result.findings()
    assert finding["pattern"]["trigger"]["after_fault"] is True
    assert "weight" in finding["title"]


def test_a_save_may_refuse_a_damaged_folder_and_the_report_says_so(toy):
    result = toy.replay(after_damage("numbered", Damage(how="flip", file="catalogue")))
    assert result.status == 0, result
    assert result.report["comparisons"][RESTORES]["skipped"] == {
        "a save refused a damaged folder": 1
    }


@pytest.mark.processes
def test_two_interruptions_each_have_their_outcome(store):
    def killed(point):
        return Save(keep=1, interrupt=Interruption(fault="kill", point=point))

    steps = [1, [1], Save(keep=1), [2], killed(3), 2, Restore(), [3], killed(5)]
    steps += [1, Restore(), [4], Save(keep=1), 2, Restore()]
    case = make_history("interruption", *steps, save_path="numbered")
    result = store.replay(case, "--launch", "fork")
    assert result.status == 0, result
    assert [each["restores"] for each in result.report["interruptions"]] == [
        {"latest": "older"}
    ] * 2
    assert result.report["comparisons"][RESTORES] == {"planned": 3, "made": 3, "skipped": {}}


def test_a_failure_after_many_harms_can_be_tried_as_a_round_trip():
    """Its step is counted with the undamaged restores, which the case does not list."""
    case = after_damage("numbered")
    past = CheckpointFacts(path="a", save_path="numbered", earlier_saves=0, after_fault=True)
    place = Location(step="restore", saved_ranks=2, restored_ranks=1, past=past, step_number=17)
    difference = Difference(kind="changed-bits", setting=place, problem="")
    capabilities = all_systems()["tf-ps"].capabilities
    assert as_round_trip(case, difference, "round-trip", capabilities).rank_counts == [2, 1]
