"""Loaders and aged jobs, on a store that is correct until a fault is planted."""

import pytest

from shardproof._cases.case import Age
from shardproof._cases.steps import Restore
from support import assert_refused, make_case

KEYS = {"user": [1, 2, 3], "item": [4]}


def loaded(loader, tables=None):
    case = make_case([1, 1], KEYS, system="loading")
    restore = Restore(loader=loader, tables=tables)
    return case.model_copy(update={"steps": [*case.steps[:-1], restore]})


@pytest.mark.parametrize(
    ("case", "fault", "words"),
    [
        (loaded("evaluation"), "evaluates-nothing", "1 rank restored with the loader 'evaluation'"),
        (loaded("warm", ("item",)), "loses-item", "table 'item': 1 of 1 rows missing"),
        (loaded("warm", ("item",)), "warms-all", "after a warm start that was not to touch it"),
        (loaded("server"), "serves-initial-rows", "table 'user': 3 of 3 rows missing"),
        (loaded("server"), "loses-dense-slots loses-item", "table 'item': 1 of 1 rows missing"),
    ],
    ids=lambda value: value if isinstance(value, str) and "'" not in value else "",
)
def test_each_purpose_holds_and_can_fail(toy, case, fault, words):
    assert toy.replay(case).status == 0
    result = toy.replay(case, TOY_FAULT=fault)
    assert (result.status, words in result.stdout) == (1, True), result
    assert result.findings()[0]["pattern"]["trigger"]["loader"] == case.steps[-1].loader


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (loaded("cold"), "no loader 'cold'; it has evaluation, warm, server"),
        (loaded("warm"), 'takes "tables" if its loader is a warm start'),
        (loaded("server", ("user",)), 'takes "tables" if its loader is a warm start'),
        (loaded(None).model_copy(update={"age": Age(saves=3)}), "cannot set its count of saves"),
        (loaded(None).model_copy(update={"age": Age(steps=2**62)}), "cannot count"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_the_system_lacks_is_refused(toy, case, cause):
    assert_refused(toy.replay(case), cause)


def test_the_search_finds_a_narrow_counter_and_the_age_that_it_needs(toy):
    toy.system = "loading"
    flags = ["--seed", 1, "--suite", "round-trip", "--max-ranks", 1, "--examples", 20]
    flags.append("--fail-fast")
    (finding,) = toy.run("run", *flags, TOY_FAULT="counts-in-32-bits").findings()
    assert "counter" in finding["title"]
    assert 2**31 - 2 <= finding["pattern"]["trigger"]["age.steps"]["min"] <= 2**31


@pytest.mark.processes
def test_the_script_of_a_loader_tells_the_fault_from_its_fix(toy):
    fault = "evaluates-nothing"
    (finding,) = toy.replay(loaded("evaluation"), TOY_FAULT=fault).findings()
    script = toy.folder / "script.py"
    script.write_text(finding["exhibits"]["script"])
    toy.command, toy.with_toy_flags = toy.command[:1], lambda *words: words
    assert [toy.run(script, TOY_FAULT=each).status for each in (fault, "")] == [1, 0]
