"""Properties and suites that a user writes with the public interface."""

import ast
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from shardproof._core.shipped import SUITES_FOLDER
from support import assert_refused

EXAMPLE = Path(__file__).parents[2] / "examples" / "property" / "test_restoring_twice.py"
SMALL = ["--max-ranks", 2, "--examples", 2, "--seed", 1]
OWN = """
from hypothesis import assume, strategies as st
from shardproof.strategies import round_trips
from shardproof.testing import *

@suite("mine", {cases}, opening=None)
def test_mine(case, cluster):
    {body}
"""
NO_NEGATIVE_KEYS = """(restore,) = cluster.run(case).restores
    for table in case.model.tables:
        assert min(restore.actual.rows(table.name), default=0) >= 0"""


def own_suite(toy, body, cases="round_trips()"):
    (toy.folder / "mine.py").write_text(OWN.format(body=body, cases=cases))
    return ["run", "--suite", "mine.py:test_mine", *SMALL]


def pytest_on(shell, *arguments, **variables):
    shell.command = [sys.executable, "-m", "pytest", "-p", "toy_system", "--hypothesis-seed=1"]
    flags = {"system": "store", "python": sys.executable, "max-ranks": 2, "examples": 1, "seed": 1}
    options = [f"--shardproof-{name}={value}" for name, value in flags.items()]
    return shell.run(*options, *arguments, **variables)


def test_the_shipped_suites_import_only_public_names():
    for path in SUITES_FOLDER.glob("*.py"):
        imports = [x for x in ast.walk(ast.parse(path.read_text())) if type(x) is ast.ImportFrom]
        names = [f"{each.module}.{alias.name}" for each in imports for alias in each.names]
        assert names
        assert [name for name in names if "._" in name] == []


def test_a_suite_is_shrunk_confirmed_replayed_and_accepted(store):
    shutil.copy(EXAMPLE, store.folder)
    run = ["run", "--suite", f"{EXAMPLE.name}:restore-twice", *SMALL, "--examples", 10]
    result = store.run(*run, "--fail-fast", TOY_FAULT="loses-negative")
    (finding,) = result.findings()
    assert (finding["suite"], finding["repeats"]["failed"]) == ("restore-twice", 1)
    assert result.case_of(finding).key_count == 1
    replay = shlex.split(finding["replay"])[1:]
    assert store.run(*replay, TOY_FAULT="loses-negative").status == 1
    assert store.run(*replay).status == 0
    assert_refused(store.run(*replay[:2]), "give its code with --suite")
    assert store.run("accept", finding["id"]).status == 0
    assert store.run(*replay, TOY_FAULT="loses-negative").status == 0


def test_a_plain_assert_is_a_finding(toy):
    result = toy.run(*own_suite(toy, NO_NEGATIVE_KEYS), "--examples", 30, "--fail-fast")
    (finding,) = result.findings()
    assert (result.status, finding["kind"]) == (1, "assertion")
    assert "assert min(restore.actual.rows" in finding["title"]
    assert result.case_of(finding).key_count == 1


def test_a_crash_is_a_finding_whatever_the_body_asserts(toy):
    result = toy.run(*own_suite(toy, "cluster.run(case)"), "--fail-fast", TOY_FAULT="raises")
    assert [each["kind"] for each in result.findings()] == ["crash"]


@pytest.mark.filterwarnings("ignore:Using `assume` outside")
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("pass", "it has nothing to compare"),
        ("assume(False)", "rejected the case"),
        ("cluster.run(case).nope", "could not judge a case: AttributeError"),
        ("assert_pruned(cluster.run(case))", "it has nothing to compare"),
    ],
)
def test_a_suite_that_compares_nothing_is_undecided(toy, few_spare_cases, body, cause):
    result = toy.run(*own_suite(toy, body))
    assert (result.status, cause in result.stdout) == (2, True), result


@pytest.mark.parametrize(
    ("name", "cases", "cause"),
    [
        ("nowhere.py:x", "round_trips()", "no such file"),
        ("mine.py:other", "round_trips()", "it has mine"),
        ("mine.py", "round_trips", "needs a strategy"),
        ("mine.py", "(", "SyntaxError"),
        ("mine.py", "st.integers()", "drew a int, not a Case"),
        ("mine.py", "st.nothing()", "cannot draw a case"),
    ],
)
def test_a_bad_suite_is_refused(toy, name, cases, cause):
    own_suite(toy, "pass", cases)
    assert_refused(toy.run("run", "--suite", name), cause)


@pytest.mark.extended
def test_each_shipped_suite_does_its_own_work_so_that_x_stops_the_rest(shell):
    selection = ["-k", "chain or resume or harmless or scale", "-x", "--shardproof-shrink-budget=0"]
    selection.append("--shardproof-max-ranks=1")
    shutil.copytree(SUITES_FOLDER, shell.folder / "suites")  # As a clone has them.
    result = pytest_on(shell, "suites", *selection, TOY_FAULT="forgets-unlisted")
    assert (result.status, "1 failed, 1 passed" in result.stdout) == (1, True), result
    cases = {each["name"]: each["cases"] for each in result.report["suites"]}
    assert (cases["chain"], cases["save-is-harmless"], "scale" in cases) == (1, 0, False)
