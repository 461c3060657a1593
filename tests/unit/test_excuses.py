"""When a known loss passes: in a case that shardproof drew, or if the user has accepted it."""

import json
import sys

import pytest

from shardproof._core.shipped import LEDGER_FOLDER
from support import TOY_ENTRY as ENTRY
from support import make_case, rebuild

WRITTEN = make_case([1, 1], {"item": [1, 2], "user": [1]})
FAULT = {"TOY_FAULT": "loses-item"}
SMALL = ["--max-ranks", 1, "--examples", 1, "--seed", 1]
SUITES = f"""
from hypothesis import strategies as st
from shardproof.steps import Case, Restore, Start, Train
from shardproof.strategies import plans
from shardproof.testing import assert_restored, suite

WRITTEN = Case.model_validate_json({WRITTEN.model_dump_json()!r})

@st.composite
def drawn(draw):
    plan = draw(plans(mostly_ordinary=True).filter(lambda plan: "item" in plan.keys))
    start = Start(ranks=1)
    return plan.case([start, Train(keys={{"item": [1]}}), plan.save, start, Restore()])

def edited(case):
    return case.model_copy(update={{"model": case.model.model_copy(update={{"optimizer": "sgd"}})}})

def check(case, cluster):
    assert_restored(cluster.run(case))

test_drawn_suite = suite("drawn", drawn(), opening=None)(check)
edited_suite = suite("edited", drawn().map(edited), opening=None)(check)
written_suite = suite("written", st.just(WRITTEN), opening=None)(check)
"""
TESTS = """
from hypothesis import given, settings
from mine import WRITTEN, drawn, test_drawn_suite
from shardproof.testing import assert_restored, assert_same_state, assert_trains_alike, slow

@settings(slow, max_examples=1)
@given(case=drawn())
def test_drawn(case, cluster):
    assert_restored(cluster.run(case))

def test_restored(cluster):
    assert_restored(cluster.run(WRITTEN))

def test_same_state(cluster):
    (restore,) = cluster.run(WRITTEN).restores
    assert_same_state(restore.saved, restore.actual)

def test_what_is_true(cluster):
    (restore,) = cluster.run(WRITTEN).restores
    assert_same_state(restore.actual, restore.actual)
"""


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    """The shipped ledger has the toy's bug."""
    (folder := tmp_path / "shipped").mkdir()
    (folder / "entry.json").write_text(json.dumps(ENTRY))
    (tmp_path / "mine.py").write_text(SUITES)
    for module in "_config.settings", "_cli.accept":
        monkeypatch.setattr(f"shardproof.{module}.LEDGER_FOLDER", folder)
    return folder


def test_a_replay_fails_with_the_name_the_loss_and_the_workaround(toy, shipped):
    result = toy.replay(WRITTEN, **FAULT)
    (finding,) = result.report["findings"]
    assert (result.status, finding["status"], finding["excused"]) == (1, "known", False)
    for output in result.stdout, (result.out / "report.html").read_text():
        for words in ENTRY["id"], "2 of 2 rows missing", ENTRY["workaround"], "shardproof accept":
            assert words in output
    assert "<failure" in (result.out / "junit.xml").read_text()


def test_the_shipped_folder_is_no_ledger_of_the_users_when_it_is_named_by_its_path(toy, shipped):
    assert toy.replay(WRITTEN, "--ledger", "./shipped", **FAULT).status == 1


def test_an_accepted_loss_passes_but_does_not_hold(toy, shipped):
    assert toy.run("accept", ENTRY["id"]).status == 0
    result = toy.replay(WRITTEN, **FAULT)
    assert (result.status, result.report["known_losses"]) == (0, 1)
    page, summary = ((result.out / x).read_text() for x in ("report.html", "summary.md"))
    for output in result.stdout, page, summary:
        assert "nothing new, but 1 known bug lost data" in output.lower()
    assert ("HOLDS" in result.stdout, "✓ Holds" in page) == (False, False)
    assert "HOLDS" in toy.replay(WRITTEN).stdout


def test_strict_excuses_nothing_and_shows_the_loss(toy, shipped):
    toy.run("accept", ENTRY["id"])
    result = toy.replay(WRITTEN, "--strict", **FAULT)
    (finding,) = result.report["findings"]
    assert (result.status, finding["status"], finding["excused"]) == (1, "known", False)
    for output in result.stdout, (result.out / "report.html").read_text():
        assert ("2 of 2 rows missing" in output, "shardproof accept" in output) == (True, False)


def test_a_strict_report_of_the_first_release_still_fails_on_a_known_finding(toy, shipped):
    report = toy.replay(WRITTEN, "--strict", **FAULT).report
    del report["findings"][0]["excused"]
    assert "<failure" in (rebuild(toy, report) / "junit.xml").read_text()


def test_a_run_is_excused_and_so_is_its_recheck_but_not_that_of_a_replay(toy, shipped):
    run = ["run", "--suite", "round-trip", *SMALL]
    result = toy.run(*run, "--out", "searched", **FAULT)
    assert (result.status, "NOTHING NEW, but 1 known bug" in result.stdout) == (0, True), result
    assert toy.run(*run, "--recheck", "searched", **FAULT).status == 0
    toy.replay(WRITTEN, "--out", "replayed", **FAULT)
    assert toy.run(*run, "--recheck", "replayed", **FAULT).status == 1


@pytest.mark.parametrize(("name", "status"), [("drawn", 0), ("edited", 1), ("written", 1)])
def test_a_users_suite_is_excused_only_for_a_model_that_was_drawn(toy, shipped, name, status):
    result = toy.run("run", "--suite", f"mine.py:{name}", *SMALL, **FAULT)
    found = [each["id"] for each in result.findings("known")]
    assert (result.status, found) == (status, [ENTRY["id"]]), result


def test_under_pytest_an_excused_loss_is_an_expected_failure_and_any_other_fails(shell, shipped):
    (shell.folder / "test_own.py").write_text(TESTS)
    (shell.folder / "conftest.py").write_text(
        "import pathlib, shardproof._config.settings as settings\n"
        "settings.LEDGER_FOLDER = pathlib.Path('shipped').absolute()\n"
    )
    flags = ["system=toy", f"python={sys.executable}", "max-ranks=1", "examples=1", "seed=1"]
    shell.command = [sys.executable, "-m", "pytest", "-p", "toy_system", "-rxf"]
    result = shell.run("--hypothesis-seed=1", *(f"--shardproof-{x}" for x in flags), **FAULT)
    assert "2 failed, 1 passed, 2 xfailed" in result.stdout, result
    expected = [line for line in result.stdout.splitlines() if line.startswith("XFAIL")]
    assert [ENTRY["id"] in line for line in expected] == [True, True]
    assert result.stdout.count(f"E       Workaround: {ENTRY['workaround']}") == 2


def test_a_shipped_entry_is_accepted_whole_with_no_report(toy):
    name = "tfra-brackets-in-name"
    assert toy.run("accept", name.upper()).status == 0
    own, original = (
        json.loads((folder / f"{name}.json").read_text())
        for folder in (toy.folder / "shardproof-ledger", LEDGER_FOLDER)
    )
    assert (own["symptoms"], own["trigger"]) == (original["symptoms"], original["trigger"])
