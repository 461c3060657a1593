"""For each kind of check, the standalone script fails on the fault and passes without it."""

import ast
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardproof._cases.steps import Damage, Interruption, Move, Restore, Save, Train
from shardproof._report.scripts.wrapping import WIDTH, wrapped
from support import HOSTILE, TOY_ENTRY, Shell, make_case, make_history, write_ledger

TRIED = ("--run-scripts", "new")
NEGATIVE = make_case([1, 1], keys={"user": [-1, 2]})


def cut_short(fault, rank, point, save_path="numbered"):
    save = Save(interrupt=Interruption(fault=fault, rank=rank, point=point))
    steps = [2, [1, 2], Save(), [1, 2, 3], save, 1, Restore()]
    return make_history("interruption", *steps, save_path=save_path)


def damaged(how):
    harms = [Damage(how="remove"), 1, Restore(), Damage(how=how, file="shard"), 2, Restore()]
    return make_history("damage", 2, [1, 2], Save(), [1, 2], Save(), *harms, spelling="link")


CASES = {
    "loses-negative": make_case(keys={f'{HOSTILE}\'"""\\': [-1, 2]}),
    "everyone-owns": make_case(),
    "looks-up-elsewhere": make_history("round-trip", 2, [1, 2], [1], Save(), 3, Restore()),
    "raises": make_case(),
    "segfaults": make_case(),
    "forgets-unlisted": make_case(suite="resume", after=[Train(keys={"user": [1]})] * 2),
    "save-drops-rows": make_case(ranks=[2], suite="save-is-harmless"),
    "no-checksum": damaged("substitute"),
    "leaks": make_history(
        "history",
        *[1, [1], Save(to="a/b", keep=1), Move(folder="a", to="c/d"), 1, Restore(), [1]],
        Save(to="c/d/b", keep=1),
        save_path="numbered",
    ),
}
# Their scripts make the same kind of check as another's.
VARIANTS = ("segfaults", "save-drops-rows")


def script_of(toy, case, fault, *flags, **variables):
    """Returns a shell that runs the script of the case's first finding."""
    result = toy.replay(case, *flags, TOY_FAULT=fault, **variables)
    (script,) = result.out.glob(f"findings/{result.report['findings'][0]['id']}.py")
    return Shell(toy.folder, [sys.executable, script], PYTHONPATH=toy.variables["PYTHONPATH"])


@pytest.mark.processes
@pytest.mark.parametrize(
    "fault", [pytest.param(x, marks=pytest.mark.extended) if x in VARIANTS else x for x in CASES]
)
def test_a_script_tells_the_fault_from_its_fix(toy, fault):
    alone = script_of(toy, CASES[fault], fault)
    source = alone.command[1].read_text()
    imports = [x for x in ast.walk(ast.parse(source)) if "Import" in type(x).__name__]
    assert not [each for each in map(ast.unparse, imports) if "shardproof" in each]
    broken, fixed = alone.run(TOY_FAULT=fault), alone.run()
    assert (broken.status, broken.stdout[:4]) == (1, "BUG:"), broken
    assert (fixed.status, fixed.stdout) == (0, "The bug did not show.\n"), fixed


@pytest.mark.processes
@pytest.mark.parametrize(
    ("fault", "case"),
    [
        ("does-not-wait", cut_short("hold", 1, 2)),
        ("in-place no-checksum", cut_short("kill", 1, 1, "overwrite")),
    ],
)
def test_an_interrupted_save_is_shown_by_the_files_that_it_leaves(toy, fault, case):
    alone = script_of(toy, case, fault)
    assert "cut_short(before" in alone.command[1].read_text()
    broken = alone.run(TOY_FAULT=fault)
    assert (broken.status, broken.stdout[:4]) == (1, "BUG:"), broken


def test_a_script_is_a_pytest_test(toy):
    script = script_of(toy, NEGATIVE, "loses-negative").command[1]
    script.rename(toy.folder / "test_kept.py")
    tests = Shell(toy.folder, [sys.executable, "-m", "pytest", "-p", "no:shardproof"])
    broken, fixed = (
        tests.run(PYTHONPATH=toy.variables["PYTHONPATH"], TOY_FAULT=fault)
        for fault in ("loses-negative", "")
    )
    assert (broken.status, "AssertionError: expected ['-1: " in broken.stdout) == (1, True), broken
    assert (fixed.status, "1 passed" in fixed.stdout) == (0, True), fixed
    assert not list(toy.folder.glob("*.txt"))


def test_a_crash_counts_as_the_bug_only_where_the_recipe_says_so(toy):
    def statuses(*faults, **variables):
        alone = script_of(toy, NEGATIVE, "loses-negative", **variables)
        return [alone.run(TOY_FAULT=fault).status for fault in faults]

    assert statuses("segfaults", "untrainable") == [2, 2]
    faults = "segfaults", "loses-negative", "", "killed", "raises", "segfaults-in-build"
    assert statuses(*faults, TOY_RECIPE_MAY_CRASH="1") == [1, 1, 0, 2, 2, 2]


@pytest.mark.processes
@pytest.mark.parametrize(
    ("drifts", "words"), [({}, "and showed"), ({"TOY_RECIPE_DRIFTS": "1"}, "")]
)
def test_a_script_is_tried_and_left_out_if_it_misses_its_bug(toy, drifts, words):
    result = toy.replay(NEGATIVE, *TRIED, TOY_FAULT="loses-negative", **drifts)
    (report,) = result.out.glob("findings/*.md")
    assert result.findings()[0]["exhibits"]["script_shows_bug"] is not bool(drifts)
    assert bool(list(result.out.glob("findings/*.py"))) is not bool(drifts)
    assert ("did not show the bug" in result.stdout) is bool(drifts)
    assert words in report.read_text()


def test_without_a_short_script_the_bug_report_has_the_case_and_its_replay(toy):
    keys = [-(7**power) % 2**62 * -1 for power in range(1, 700)]
    result = toy.replay(make_case([1, 1], keys={"user": keys}), TOY_FAULT="loses-negative")
    (finding,), (report,) = result.findings(), result.out.glob("findings/*.md")
    assert finding["exhibits"]["why_no_script"] == "it would have more than 120 lines"
    assert finding["replay"] in report.read_text()
    assert str(keys[-1]) in report.read_text()


@pytest.mark.processes
def test_the_script_of_a_race_sees_it_strike_another_table(toy):
    entry = TOY_ENTRY | {"race": True, "trigger": {"saved_ranks": {"min": 1}}}
    write_ledger(toy, entry)
    alone = script_of(toy, make_case([1, 1], keys={"user": [-1], "item": [1]}), "loses-item")
    broken = alone.run(TOY_FAULT="loses-negative")
    assert (broken.status, broken.stdout[:23]) == (1, "BUG: expected ['user -1"), broken


def test_evenly_spaced_keys_are_written_as_a_range(toy):
    case = make_case([2, 1], keys={"user": list(range(-3000, 3000, 3))})
    source = script_of(toy, case, "loses-negative").command[1].read_text()
    assert "range(-3000, 3000, 3)" in source


@pytest.mark.parametrize("is_of_this_system", [True, False])
def test_a_known_finding_gets_the_script_of_a_small_case(toy, is_of_this_system):
    """If the entry's own case cannot be played, the drawn one is shrunk."""
    own = make_case([1 if is_of_this_system else 3, 1], keys={"user": [-12345]})
    entry = {"symptoms": [{"kind": "missing-rows"}], "trigger": {"saved_ranks": {"min": 1}}}
    write_ledger(toy, TOY_ENTRY | entry | {"case": own.model_dump()})
    flags = ["--suite", "chain", "--examples", 3, "--max-ranks", 2, "--seed", 1]
    (finding,) = toy.run("run", *flags, TOY_FAULT="loses-negative").findings("known")
    assert finding["exhibits"]["script"].count("store.train") == 1
    assert ("-12345" in finding["exhibits"]["script"]) is is_of_this_system


VALUES = st.recursive(st.integers() | st.text(), lambda inner: st.lists(inner, max_size=12))


@given(VALUES)
def test_wrapping_a_line_keeps_its_meaning(value):
    line = f"f({value!r}, f'{{a, b}}', [x for x in y if x])  # A remark, with a comma."
    assert ast.dump(ast.parse("\n".join(wrapped(line)))) == ast.dump(ast.parse(line))


def test_a_long_list_is_wrapped_to_the_width():
    assert max(map(len, wrapped(f"    keys = {list(range(500))}"))) <= WIDTH
