"""Every run of a system that has a stored opening begins with it, whatever the seed."""

from types import SimpleNamespace
from typing import get_args

import pytest

from shardproof._cases.steps import Damage, Fault, Harm, Restore, Save
from shardproof._cases.support import unsupported
from shardproof._config.settings import make_settings
from shardproof._core import json_files
from shardproof._core.registry import all_systems
from shardproof._core.shipped import OPENINGS_FOLDER
from shardproof._search.stored_opening import StoredOpening, opening_cases, opening_file
from support import make_case

CASES = [
    make_case([2, 1]),
    make_case([1, 2], optimizer="sgd"),
    make_case([1, 1, 1], suite="chain"),
    make_case([3, 1]),
]


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setattr("shardproof._search.stored_opening.OPENINGS_FOLDER", tmp_path)
    opening = StoredOpening(cases=CASES, calls={"a.py:save": [1, 3], "a.py:load": [3]})
    for system in "toy", "tfra-horovod":
        json_files.write(opening_file(system), opening)


def played(toy, *flags):
    result = toy.run("run", "--examples", 1, *flags)
    assert result.status == 0, result
    digests = [case.digest() for case in CASES]
    return [digests.index(each) if each in digests else None for each in result.report["held"]]


@pytest.mark.parametrize("seed", [1, 2])
def test_it_comes_first_and_random_cases_follow(toy, stored, seed):
    assert played(toy, "--seed", seed)[:5] == [0, 1, 2, 3, None]


def test_a_long_opening_does_not_put_off_the_plain_case(toy, stored, monkeypatch):
    monkeypatch.setattr("shardproof._search.agenda._BEFORE_CONTROLS", 2)
    assert played(toy, "--seed", 1)[:5] == [0, 1, None, 2, 3]


def test_each_suite_that_was_named_gets_its_first_case_early(toy, stored):
    assert played(toy, "--suite=round-trip", "--suite=chain")[:4] == [0, 2, 1, 3]


def test_cases_that_do_not_fit_are_left_out_and_if_they_are_many_an_opening_is_drawn(toy, stored):
    assert played(toy, "--max-ranks", 2)[:4] == [0, 1, 2, None]
    assert set(played(toy, "--max-ranks", 1)) == {None}


def test_the_cases_that_run_most_changed_functions_lead(stored):
    testbed = SimpleNamespace(
        settings=make_settings({}),
        capabilities=all_systems()["tfra-horovod"].capabilities,
        max_ranks=4,
        library_code=SimpleNamespace(changed_functions={"a.py:save", "a.py:load", "a.py:new"}),
    )
    order = [(CASES.index(case), runs_a_change) for case, runs_a_change in opening_cases(testbed)]
    assert order == [(3, True), (1, True), (0, False), (2, False)]


@pytest.mark.parametrize("system", ["tfra-horovod", "tfra", "torch"])
def test_a_shipped_opening_fits_its_system_and_has_every_option_loader_harm_and_fault(system):
    """After a change to what a system draws, distil its opening again."""
    capabilities = all_systems()[system].capabilities
    cases = json_files.read(OPENINGS_FOLDER / f"{system}.json", StoredOpening, "opening").cases
    assert not any(unsupported(case, capabilities) for case in cases)
    drawn = {(k, x) for k, v in capabilities.options.items() for x in v.weights if v.weights[x]}
    assert not drawn.difference(*(case.model.options.items() for case in cases))
    steps = [step for case in cases for step in case.steps]
    assert {x.loader for x in steps if isinstance(x, Restore)} == {None, *capabilities.loaders}
    assert {x.how for x in steps if isinstance(x, Damage)} == set(get_args(Harm))
    faults = {x.interrupt.fault for x in steps if isinstance(x, Save) and x.interrupt}
    assert faults == set(get_args(Fault))
