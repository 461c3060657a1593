"""`bisect` names the commit or the release at which a case changed, and touches no checkout."""

import sys

import pytest

from checkouts import commit, contents, write
from support import TOY_FOLDER, assert_refused, make_case

CASE = make_case([1, 1], keys={"user": [-1, 2], "item": [3]})
TOY = (TOY_FOLDER / "toy_adapter.py").read_text()


def history(toy, *faults):
    """Makes a commit for each. With None, the library cannot be imported."""
    sources = ("import no_such" if x is None else f"{TOY}FAULTS += {x.split()}\n" for x in faults)
    checkout = toy.folder / "library"
    return [commit(checkout, f"Change {at}", {"toy_adapter.py": x}) for at, x in enumerate(sources)]


def bisect(toy, good, bad):
    flags = ["--repo", "library", "--good", good, "--bad", bad, "--python", sys.executable]
    return toy.run("bisect", toy.write(CASE), *flags)


@pytest.mark.processes
def test_the_first_bad_commit_is_found_behind_an_older_bug_and_past_a_broken_commit(toy):
    old, both = "loses-item", "loses-item loses-negative"
    commits = history(toy, old, old, both, None, both, both, both)
    write(toy.folder / "library", {"toy_adapter.py": "An edit that is not committed."})
    before = contents(toy.folder / "library")
    result = bisect(toy, commits[0], "HEAD")
    assert result.stdout.splitlines()[-1] == f"FIRST BAD: {commits[2]} Change 2", result
    assert (result.status, f"skip: {commits[3]}" in result.stderr) == (0, True), result
    assert contents(toy.folder / "library") == before


@pytest.mark.processes
def test_with_the_bad_commit_first_it_finds_the_fix(toy):
    commits = history(toy, "loses-item", "", "")
    result = bisect(toy, "HEAD", commits[0])
    assert result.stdout.splitlines()[-1] == f"FIRST GOOD: {commits[1]} Change 1", result


@pytest.mark.processes
def test_it_does_not_guess_among_skipped_commits_or_between_ends_that_are_alike(toy):
    commits = history(toy, "", "raises", "loses-item", "loses-item")
    result = bisect(toy, commits[0], commits[2])
    assert (result.status, "FIRST" in result.stdout) == (2, False), result
    assert [each in result.stdout.split("UNDECIDED")[1] for each in commits[:3]] == [0, 1, 1]
    assert_refused(bisect(toy, commits[2], "HEAD"), "loses no more at --bad than at --good")


def test_among_releases_it_says_where_the_bug_came_and_went(toy):
    for name in "first", "base", "last":  # The second gets TOY_BASE_FAULT.
        (toy.folder / name).symlink_to(sys.executable)
    flags = [toy.write(CASE), "--envs", "./first,./base", "./last"]
    result = toy.run("bisect", *flags, TOY_BASE_FAULT="loses-item")
    came, went = (line.partition(". ")[0] for line in result.stdout.splitlines()[-2:])
    assert (came, went) == (f"FIRST BAD: {toy.folder}/base", f"FIXED: {toy.folder}/last"), result
    assert (result.status, toy.run("bisect", *flags).status) == (0, 2)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--repo", "library", "--good", "HEAD"], "give --repo, --good and --bad"),
        (["--envs", sys.executable], "two or more"),
        (["--repo", "library", "--good", "v9", "--bad", "HEAD"], "--good 'v9' is no commit"),
        (["--repo", "library", "--good", "HEAD", "--bad", "HEAD"], "are the same commit"),
        (["--repo", "no-such", "--good", "a", "--bad", "b"], "is not a folder"),
    ],
)
def test_bad_flags_are_refused(toy, flags, cause):
    history(toy, "")
    assert_refused(toy.run("bisect", toy.write(CASE), *flags), cause)
