"""Scripts that a recipe writes, and the run that every new finding's script gets."""

import ast
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardproof._report.scripts.wrapping import WIDTH, wrapped
from support import HOSTILE, Shell, make_case

TRIED = ("--run-scripts", "new")


def replay(toy, fault, ranks=(1, 1), keys=None, flags=TRIED, **variables):
    case = make_case(list(ranks), system="scripted", keys=keys or {"user": [-1, 2]})
    result = toy.replay(case, *flags, TOY_FAULT=fault, **variables)
    finding = result.findings()[0]
    report = (result.out / "findings" / f"{finding['id']}.md").read_text()
    return finding["exhibits"], result.out / "findings" / f"{finding['id']}.py", report


@pytest.mark.processes
@pytest.mark.parametrize("fault", ["loses-negative", "raises"])
def test_a_short_script_tells_the_fault_from_its_fix(toy, fault):
    name = f'{HOSTILE}\'"""\\'
    exhibits, script, report = replay(toy, fault, keys={name: [-1, 2]})
    assert exhibits["script"].count("\n") <= 60
    assert (exhibits["script_shows_bug"], "and showed the bug" in report) == (True, True)
    alone = Shell(toy.folder, [sys.executable, script], PYTHONPATH=toy.variables["PYTHONPATH"])
    broken, fixed = alone.run(TOY_FAULT=fault), alone.run()
    assert (broken.status, broken.stdout[:4]) == (1, "BUG:"), broken
    assert (fixed.status, fixed.stdout) == (0, "The bug did not show.\n"), fixed
    assert alone.run(TOY_FAULT="untrainable").status == 2


@pytest.mark.processes
def test_a_crash_counts_as_the_bug_only_where_the_recipe_says_so(toy):
    def statuses(*faults, **variables):
        _, script, _ = replay(toy, "loses-negative", flags=(), **variables)
        alone = Shell(toy.folder, [sys.executable, script], PYTHONPATH=toy.variables["PYTHONPATH"])
        return [alone.run(TOY_FAULT=fault).status for fault in faults]

    assert statuses("segfaults") == [2]
    faults = "segfaults", "loses-negative", "", "killed", "raises", "segfaults-in-build"
    assert statuses(*faults, TOY_RECIPE_MAY_CRASH="1") == [1, 1, 0, 2, 2, 2]


@pytest.mark.processes
def test_a_recipe_that_misses_the_bug_gives_way_to_the_adapter(toy):
    exhibits, _, _ = replay(toy, "loses-negative", TOY_RECIPE_DRIFTS="1")
    assert ("MODULES" in exhibits["script"], exhibits["script_shows_bug"]) == (True, True)


@pytest.mark.processes
def test_a_script_that_does_not_show_its_bug_says_so(toy):
    """The fault shows only in shardproof's own workers."""
    case = make_case([1, 1], system="scripted")
    result = toy.replay(case, *TRIED, "--launch", "plain", TOY_FAULT="loses-in-workers")
    assert result.findings()[0]["exhibits"]["script_shows_bug"] is False
    assert "did not show the bug" in result.stdout


def test_a_case_that_the_recipe_cannot_write_embeds_the_adapter(toy):
    exhibits, _, report = replay(toy, "loses-negative", ranks=(2, 1), flags=())
    assert "MODULES" in exhibits["script"]
    assert "It has not been run." in report


VALUES = st.recursive(st.integers() | st.text(), lambda inner: st.lists(inner, max_size=12))


@given(VALUES)
def test_wrapping_a_line_keeps_its_meaning(value):
    line = f"f({value!r}, f'{{a, b}}', [x for x in y if x])  # A remark, with a comma."
    assert ast.dump(ast.parse("\n".join(wrapped(line)))) == ast.dump(ast.parse(line))


def test_a_long_list_is_wrapped_to_the_width():
    assert max(map(len, wrapped(f"    keys = {list(range(500))}"))) <= WIDTH
