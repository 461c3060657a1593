"""The checker and the shipped ledger, on drawn cases with drawn known bugs, in this process."""

import pytest

from simulation.trials import SUITES, try_case


@pytest.mark.parametrize("seed", [1000046, 1000480])
def test_a_save_that_returns_early_is_known_whichever_rank_the_fault_names(seed):
    """The chief has returned before its point, and the job ends with other ranks still writing."""
    assert try_case("interruption", seed).false_alarms == []


def test_an_older_save_with_a_known_loss_is_not_compared_with_the_newer_one():
    assert try_case("interruption", 1001276).false_alarms == []


@pytest.mark.parametrize("suite", SUITES)
def test_known_bugs_raise_no_alarm_and_hide_no_other_fault(suite):
    trials = [try_case(suite, seed) for seed in range(25)]
    assert [title for each in trials for title in each.false_alarms] == []
    struck = [each for each in trials if each.struck]
    assert len(struck) > 15
    # docs/performance.md gives the share of faults that these kinds of known damage still hide.
    assert [x for x in struck if not (x.seen or x.on_known_damage or x.mimics_a_known_bug)] == []
