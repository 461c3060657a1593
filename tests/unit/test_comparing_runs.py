import json

from support import TOY_ENTRY, assert_refused, make_case, write_ledger

NEGATIVE = make_case(ranks=[1, 1], keys={"user": [-1]})
BRIEF = ["--suite", "round-trip", "--max-ranks", 1, "--examples", 1, "--seed", 1]


def changes(shell, old, new):
    result = shell.run("compare", old, new)
    return result.status, result.stdout.splitlines()[-1].partition(": ")[2]


def test_fixed_is_said_only_of_a_case_that_ran_again_and_held(toy):
    toy.replay(NEGATIVE, "--out", "old", TOY_FAULT="loses-negative")
    toy.run("run", *BRIEF, "--out", "searched")
    toy.run("run", *BRIEF, "--out", "rechecked", "--recheck", "old")
    assert changes(toy, "old", "searched") == (2, "0 new, 0 fixed, 1 not run again, 0 unchanged")
    assert changes(toy, "old", "rechecked") == (0, "0 new, 1 fixed, 0 not run again, 0 unchanged")
    assert changes(toy, "rechecked", "old") == (1, "1 new, 0 fixed, 0 not run again, 0 unchanged")


def test_it_claims_no_more_than_the_shared_cases_show(toy):
    toy.run("run", *BRIEF, "--out", "sound")
    toy.replay(NEGATIVE, "--out", "held")
    toy.replay(NEGATIVE, "--out", "lost", TOY_FAULT="loses-negative")
    for old, new, status, words in [
        ("sound", "held", 2, "They shared 0."),
        ("sound", "lost", 1, "NEW FINDINGS: 1 new"),
        ("held", "lost", 1, "REGRESSION: 1 new"),
        ("held", "held", 0, "NO NEW FAILURE in 1 shared case:"),
        ("lost", "lost", 0, "1 failed in both, and the new run may have lost more"),
    ]:
        result = toy.run("compare", old, new)
        assert (result.status, words in result.stdout) == (status, True), result
        assert result.stdout.count("commit not recorded, files ") == 2


def test_a_known_finding_that_reaches_a_case_which_held_is_a_regression(toy):
    write_ledger(toy, TOY_ENTRY | {"trigger": {"saved_ranks": {"min": 1}}})
    toy.replay(NEGATIVE, "--out", "old")
    toy.replay(NEGATIVE, "--out", "new", TOY_FAULT="loses-negative")
    assert changes(toy, "old", "new") == (1, "1 new, 0 fixed, 0 not run again, 0 unchanged")


def test_a_finding_keeps_its_id_across_seeds_and_releases(toy):
    ids = set()
    for seed in "123":
        flags = ["--suite", "round-trip", "--max-ranks", 2, "--seed", seed, "--fail-fast"]
        found = toy.run("run", *flags, TOY_FAULT="loses-negative", TOY_RELEASE=f"{seed}.0")
        ids.add(found.findings()[0]["id"])
    assert len(ids) == 1


def test_a_larger_case_of_the_same_fault_is_unchanged_and_another_fault_is_new(toy):
    toy.replay(NEGATIVE, "--out", "old", TOY_FAULT="loses-negative")
    larger = make_case(keys={"user": [-5, 3]})
    toy.replay(larger, "--out", "same", TOY_FAULT="loses-negative")
    toy.replay(make_case(keys={"item": [3]}), "--out", "other", TOY_FAULT="loses-item")
    assert changes(toy, "old", "same") == (2, "0 new, 0 fixed, 0 not run again, 1 unchanged")
    assert changes(toy, "old", "other")[0] == 1


def test_an_undecided_run_is_no_pass_and_another_system_is_refused(toy):
    report = toy.replay(NEGATIVE, TOY_FAULT="untrainable").report
    assert changes(toy, "shardproof-report", "shardproof-report")[0] == 2
    (toy.folder / "other.json").write_text(json.dumps(report | {"system": "tfra"}))
    assert_refused(toy.run("compare", "shardproof-report", "other.json"), "the same --system")
