"""Each suite and each verdict, seen on the toy system with a fault planted for it."""

import shlex
import sys
from xml.etree import ElementTree

import pytest

from shardproof._cases.steps import Train
from support import assert_refused, make_case

SUITES = ["round-trip", "resume", "save-is-harmless", "chain"]
STEP = [Train(keys={"user": [1]})]
ROUND_TRIP = make_case()
RESUME = make_case(suite="resume", after=STEP)
HARMLESS = make_case(ranks=[2], suite="save-is-harmless", after=STEP)
CHAIN = make_case(ranks=[1, 2, 1], suite="chain")


def test_a_correct_system_holds_and_the_run_says_what_it_covered(toy):
    result = toy.run("run", "--seed", 1, "--examples", 3, "--scratch", "scratch", "--verbose")
    report = result.report
    assert (result.status, report["verdict"], report["findings"]) == (0, "holds", []), result
    assert report["cases"] == 7 + 3 * len(SUITES)
    assert {f"{n}→{m}" for n in "123" for m in "123"} <= set(report["coverage"]["rank_pairs"])
    assert report["coverage"]["launches"]["plain"] == 1
    assert max(map(int, report["coverage"]["dims"])) > 100
    assert report["coverage"]["compared"]["slot rows"] > 0
    assert "seed: 1" in result.stdout
    suite = ElementTree.parse(result.out / "junit.xml").find("testsuite")
    assert [case.get("name") for case in suite] == SUITES
    assert (suite.get("failures"), suite.get("errors")) == ("0", "0")
    assert not list((toy.folder / "scratch").iterdir())


def test_a_budget_of_0_plays_the_fixed_cases(toy):
    result = toy.run("run", "--budget", 0, "--max-ranks", 1)
    assert [suite["cases"] for suite in result.report["suites"]] == [4, 1, 1, 1]


@pytest.mark.parametrize(
    ("case", "fault", "kind"),
    [
        (ROUND_TRIP, "everyone-owns", "misplaced-rows"),
        (ROUND_TRIP, "looks-up-elsewhere", "misplaced-rows"),
        (RESUME, "forgets-unlisted", "diverged"),
        (HARMLESS, "save-drops-rows", "missing-rows"),
        (HARMLESS, "save-disturbs", "diverged"),
        (CHAIN, "lookup-evicts", "missing-rows"),
    ],
)
def test_each_check_can_fail(toy, case, fault, kind):
    result = toy.replay(case, TOY_FAULT=fault)
    assert result.status == 1, result
    assert [finding["kind"] for finding in result.findings()] == [kind]


@pytest.mark.parametrize(
    ("case", "fault", "reason"),
    [
        (ROUND_TRIP, "hides-slots", "has 0 slots, but should have 2"),
        (ROUND_TRIP, "untrainable", "before it saved or restored anything"),
        (ROUND_TRIP, "has-a-typo", "has no attribute 'lod'"),
        (RESUME, "unrepeatable", "two uninterrupted runs disagree"),
        (ROUND_TRIP, "loses-when-forked", "3 plainly launched runs did not repeat it"),
        (make_case(ranks=[2]), "", "a second job must restore"),
        (make_case(suite="resume"), "", "the second job must train"),
        (make_case(suite="resume", after=[Train(keys={"user": [1, 2]})]), "", "one key a table"),
    ],
)
def test_what_cannot_be_judged_is_undecided(toy, case, fault, reason):
    result = toy.replay(case, "--launch", "fork", TOY_FAULT=fault)
    assert (result.status, result.report["verdict"]) == (2, "undecided"), result
    assert reason in result.report["undecided"][0]["reason"]
    assert not result.report["findings"]
    assert ElementTree.parse(result.out / "junit.xml").find(".//error") is not None


def test_a_plain_failure_that_does_not_repeat_is_a_finding_with_its_count(toy):
    case = make_case(ranks=[1, 1])
    result = toy.replay(case, TOY_FAULT="once", TOY_NOTE=str(toy.folder / "note"))
    assert result.status == 1
    assert result.findings()[0]["repeats"] == {"runs": 4, "failed": 1}
    assert "failed in 1 of 4" in result.stdout


@pytest.mark.processes
def test_a_failure_is_shrunk_reported_once_and_replays(toy):
    flags = ["--seed", 1, "--examples", 2, "--suite", "Round-Trip"]
    result = toy.run("run", *flags, TOY_FAULT="loses-negative")
    (finding,) = result.findings()
    case = result.case_of(finding)
    assert (result.status, case.key_count, case.rank_counts) == (1, 1, [1, 1])
    assert finding["seen"] > 1
    assert finding["replay"] in result.stdout
    failure = ElementTree.parse(result.out / "junit.xml").find(".//failure")
    assert finding["replay"] in failure.text
    command = shlex.split(finding["replay"])[1:]
    replayed = toy.run(*command, TOY_FAULT="loses-negative")
    assert (replayed.status, finding["id"] in replayed.stdout) == (1, True)
    assert toy.run(*command).status == 0
    assert result.findings() == [finding], "a replay must leave the run's report alone"


@pytest.mark.extended
def test_two_faults_with_one_symptom_are_two_findings_whatever_the_seed(toy):
    def ids(seed):
        flags = ["--seed", seed, "--examples", 20, "--suite", "round-trip", "--max-ranks", 1]
        result = toy.run("run", *flags, TOY_FAULT="loses-negative loses-wide")
        triggers = {fact for each in result.findings() for fact in each["pattern"]["trigger"]}
        assert triggers == {"table.dim", "table.largest_key"}, result
        return sorted(finding["id"] for finding in result.findings())

    first = ids(1)
    assert (len(first), first) == (2, ids(2))


def test_what_a_release_lacks_is_not_applicable(toy):
    result = toy.run("run", "--examples", 4, "--max-ranks", 1, TOY_RELEASE="0.9")
    assert (result.status, result.report["not_applicable"][0]) == (0, "Adam")
    assert list(result.report["coverage"]["optimizers"]) == ["sgd"]
    assert_refused(toy.replay(ROUND_TRIP, TOY_RELEASE="0.9"), "not applicable: Adam")


@pytest.mark.processes
def test_an_upgrade_restores_in_the_other_environment(toy):
    other = toy.folder / "python"
    other.write_text(f'#!/bin/sh\nTOY_RELEASE=2.0 TOY_FAULT=raises exec {sys.executable} "$@"')
    other.chmod(0o755)
    result = toy.run("run", "--restore-python", other, "--fail-fast")
    (finding,) = result.findings()
    assert result.case_of(finding).environments == ("own, release 1.0", "own, release 2.0")
    assert toy.run(*shlex.split(finding["replay"])[1:]).status == 1
    assert_refused(toy.run("replay", result.out / finding["case"]), "--restore-python")


def test_a_broken_environment_stops_the_run_early(toy):
    result = toy.run("run", TOY_FAULT="untrainable")
    assert (result.status, result.report["cases"]) == (2, 3)


def test_a_shrunk_resume_case_passes_once_its_bug_is_fixed(toy):
    flags = ["--suite", "resume", "--seed", 1, "--max-ranks", 2, "--fail-fast"]
    result = toy.run("run", *flags, TOY_FAULT="loses-item")
    assert toy.replay(result.case_of(result.findings()[0])).status == 0


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("imports-a-missing-package", 2, "lacks the package absent_package"),
        ("imports-a-missing-module", 1, "fails with ModuleNotFoundError"),
    ],
)
def test_a_package_that_is_not_installed_is_no_finding(toy, fault, status, words):
    result = toy.replay(make_case(), TOY_FAULT=fault)
    assert (result.status, words in result.stdout) == (status, True), result
