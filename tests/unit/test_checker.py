"""The checker and the shipped ledger, on drawn cases with drawn known bugs, in this process."""

import json
from pathlib import Path

import pytest

from shardproof.steps import Case
from simulation.trials import SUITES, judge, try_case

# Cases in which known bugs are easily taken for new ones.
INTERRUPTIONS = json.loads(Path(__file__).with_name("interruptions.json").read_text())


@pytest.mark.parametrize("name", INTERRUPTIONS)
def test_an_awkward_interruption_is_known(name):
    case, bugs = Case(**INTERRUPTIONS[name]["case"]), set(INTERRUPTIONS[name]["bugs"])
    new, known, _ = judge(case, bugs, lambda *_: None)
    assert (new, bool(known)) == ([], True)


def test_a_swap_of_two_kinds_of_file_is_known_by_either():
    """This case swaps the record of the latest checkpoint with a slot's values."""
    assert try_case("damage", 12400419).false_alarms == []


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.long
def test_known_bugs_raise_no_alarm_and_hide_no_other_fault(suite):
    trials = [try_case(suite, seed) for seed in range(16)]
    assert [title for each in trials for title in each.false_alarms] == []
    struck = [each for each in trials if each.struck]
    assert len(struck) > 9
    # docs/performance.md gives the share of faults that these kinds of known damage still hide.
    assert [x for x in struck if not (x.seen or x.on_known_damage or x.mimics_a_known_bug)] == []
