"""A run with --against fails on what the candidate loses and its base does not, and on no more."""

import sys

import pytest

from shardproof._cases.steps import Damage, Interruption, Restore, Save, Train
from support import TOY_ENTRY, assert_refused, make_case, make_history, write_ledger

BRIEF = ["--max-ranks", 2, "--examples", 2, "--seed", 1]
BOTH_TABLES = make_case([2, 1], keys={"user": [-1, 2, 3], "item": [-4, 5]})
ROLLBACK = make_history("history", 1, [1], Save(label="a"), [1, 2], Restore(of="a"))


@pytest.fixture
def against(toy):
    """Replays a case, or runs a search, with these faults on the base and on the candidate."""
    (base := toy.folder / "base").symlink_to(sys.executable)

    def against(case, in_base, in_candidate, *flags, **variables):
        variables |= {"TOY_BASE_FAULT": in_base, "TOY_FAULT": in_candidate}
        if case:
            return toy.replay(case, "--against", base, *flags, **variables)
        return toy.run("run", "--against", base, *BRIEF, *flags, **variables)

    return against


def wrong_keys(result):
    differences = (each for finding in result.findings() for each in finding["differences"])
    return {example["key"] for each in differences for example in each["examples"]}


@pytest.mark.parametrize("fault", ["loses-negative", "everyone-owns", "forgets-unlisted"])
def test_the_same_loss_on_both_sides_does_not_fail_though_no_ledger_knows_it(against, fault):
    result = against(None, fault, fault, "--suite=resume", "--suite=upgrade", "--budget=0")
    assert (result.status, result.findings()) == (0, []), result
    assert result.findings("known")
    assert result.stdout.splitlines()[-2].startswith("NO REGRESSION")
    assert 0 < result.report["base"]["cases"] <= result.report["cases"]


def test_a_regression_is_shrunk_and_replays_and_reads_as_a_comment(toy, against):
    result = against(None, "", "loses-negative", "--fail-fast")
    (finding,) = result.findings()
    assert (result.status, finding["shrunk"], finding["plays"]["failed"]) == (1, True, 4), result
    assert "BASE does not lose this" in result.stdout
    summary = (result.out / "summary.md").read_text()
    assert summary.index("**REGRESSION") < summary.index("### Regressions")
    assert summary.index("### Regressions") < summary.index("### What was compared")
    assert result.report["build"]["hash"] in summary
    replay = finding["replay"].split()[1:]
    assert toy.run(*replay, TOY_FAULT="loses-negative", TOY_BASE_FAULT="").status == 1
    assert toy.run(*replay, TOY_FAULT="loses-negative", TOY_BASE_FAULT="loses-negative").status == 0


def test_one_more_lost_row_is_a_regression_even_if_the_ledger_explains_it(toy, against):
    entry = {"symptoms": [{"kind": "missing-rows"}], "trigger": {"saved_ranks": {"min": 1}}}
    write_ledger(toy, TOY_ENTRY | entry)
    result = against(BOTH_TABLES, "loses-negative", "loses-negative loses-item")
    assert (result.status, wrong_keys(result)) == (1, {5}), result
    assert [each["id"] for each in result.findings("known")] == [TOY_ENTRY["id"]]


def test_a_row_that_is_wrong_in_another_way_is_a_regression(against):
    result = against(ROLLBACK, "merges", "merges wipes-merged")
    assert (result.status, wrong_keys(result)) == (1, {2}), result
    assert "BASE gets this wrong too, but in another way" in result.stdout


def test_a_loss_behind_a_shared_one_is_a_regression(against):
    """The suite would stop at the lost slots, before it compares the training."""
    case = make_case([2, 2], suite="resume", after=[Train(keys={"user": [1, 2]})])
    assert against(case, "loses-slots-of-1", "loses-slots-of-1").status == 0
    result = against(case, "loses-slots-of-1", "loses-slots-of-1 forgets-unlisted")
    assert (result.status, result.findings()[0]["kind"]) == (1, "diverged"), result


def test_to_lose_less_is_no_regression(against):
    assert against(BOTH_TABLES, "loses-negative loses-item", "loses-negative").status == 0


def test_sides_that_train_to_other_values_can_still_share_a_loss(against):
    assert against(ROLLBACK, "merges", "merges trains-faster").status == 0
    assert against(ROLLBACK, "merges", "merges trains-faster wipes-merged").status == 1
    case = make_case(suite="resume", after=[Train(keys={"user": [1]})])
    assert against(case, "forgets-unlisted", "forgets-unlisted trains-faster").status == 0


def test_an_error_that_becomes_a_silent_loss_is_a_regression(against):
    result = against(BOTH_TABLES, "raises", "loses-item")
    assert (result.status, "BASE fails at this step" in result.stdout) == (1, True), result


def test_a_fix_that_uncovers_an_older_loss_is_no_regression(against):
    assert against(BOTH_TABLES, "raises-on-adam", "raises-on-adam").status == 0
    result = against(BOTH_TABLES, "raises-on-adam loses-negative", "loses-negative")
    assert (result.status, result.findings()) == (0, []), result


def test_damage_that_the_base_refuses_must_not_load(against):
    steps = [1, [1], Save(), [1, 2], Save(), Damage(how="swap", file="shard"), 2, Restore()]
    case = make_history(
        "damage", 2, *steps[1:-3], Damage(how="substitute", file="shard"), *steps[-2:]
    )
    assert against(case, "no-checksum", "no-checksum").status == 0
    assert against(case, "", "no-checksum").status == 1


def test_a_known_finding_is_fixed_only_if_the_base_has_it(toy, against):
    write_ledger(toy, TOY_ENTRY)
    flags = ["--suite", "round-trip", "--examples", 1]
    fixed = against(None, "loses-item", "", *flags)
    assert [each["id"] for each in fixed.findings("fixed")] == [TOY_ENTRY["id"]]
    assert (fixed.status, "### Fixes" in (fixed.out / "summary.md").read_text()) == (0, True)
    assert against(None, "", "", *flags).findings("fixed") == []


def test_to_hide_an_error_is_no_fix_though_the_ledgers_case_has_nothing_to_lose(toy, against):
    case = make_case([1, 1], keys={"item": []}).model_dump()
    write_ledger(toy, TOY_ENTRY | {"symptoms": [{"kind": "crash"}], "case": case})
    result = against(None, "raises", "loses-item", "--suite", "round-trip", "--fail-fast")
    assert (result.status, result.findings("fixed")) == (1, []), result
    assert result.findings()[0]["kind"] == "missing-rows"


def test_the_candidate_must_restore_what_the_base_wrote(against):
    result = against(None, "", "renames-tables", "--quick")
    (finding,) = result.findings()
    assert (result.status, finding["suite"]) == (1, "upgrade"), result


@pytest.mark.parametrize(
    ("in_base", "in_candidate", "status", "words"),
    [
        ("0010", "1", 0, "showed a race that both have"),
        ("0", "10", 1, "did worse than BASE ever did in 4 of them"),
        ("0", "1" + "0" * 30, 2, "too seldom to tell"),
        ("10", "0", 0, "NO REGRESSION"),
    ],
)
def test_a_race_is_repeated(against, in_base, in_candidate, status, words):
    """Each digit says whether a restore loses its rows, and they repeat."""
    result = against(
        make_case([1, 1]), f"loses-by-turns={in_base}", f"loses-by-turns={in_candidate}"
    )
    assert (result.status, words in result.stdout) == (status, True), result
    assert not result.findings("fixed")


def test_strict_excuses_no_loss_and_an_undecided_base_is_no_pass(against):
    assert against(BOTH_TABLES, "loses-item", "loses-item", "--strict").status == 1
    result = against(BOTH_TABLES, "untrainable", "loses-item")
    assert (result.status, "UNDECIDED: on BASE, " in result.stdout) == (2, True), result


@pytest.mark.processes
def test_a_fault_strikes_the_same_operation_on_both_sides(toy):
    """The candidate writes one more file, so its point 5 is the base's point 3."""
    base = toy.folder / "base"
    base.write_text(f'#!/bin/sh\nTOY_FAULT=$TOY_BASE_FAULT exec {sys.executable} "$@"\n')
    base.chmod(0o700)
    cut = Save(interrupt=Interruption(fault="kill", point=5))
    case = make_history("interruption", 1, [1], Save(), [1, 2], cut, 1, Restore())
    faults = {"TOY_FAULT": "in-place truncates-silently keeps-a-log"}
    assert toy.replay(case, **faults).status == 1
    same = toy.replay(
        case, "--against", base, TOY_BASE_FAULT="in-place truncates-silently", **faults
    )
    assert same.status == 0, same
    assert toy.replay(case, "--against", base, TOY_BASE_FAULT="", **faults).status == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--against", "no-such"], "is not a program or an environment's folder, and is none of"),
        (["--against", "TFRA-0.8"], "toy is not applicable in"),
        (["--against", sys.executable, "--restore-python", sys.executable], "go with neither"),
        (["--overlay", "no-such"], "--overlay 'no-such' is not a folder"),
    ],
)
def test_bad_flags_are_refused(toy, flags, cause):
    assert_refused(toy.run("run", *flags), cause)
