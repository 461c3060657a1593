"""A report's folder may hold the user's files too, and none of those is replaced."""

import shutil
from pathlib import Path

import pytest

from support import assert_refused, make_case

CASE = make_case(ranks=[1, 1], keys={"user": [-1, 2]})
RELEASED = Path(__file__).parent / "format1"
OUT = ["--out", "shardproof-report"]
LOSES = {"TOY_FAULT": "loses-negative"}
USERS_OWN = {
    "summary.md": "## shardproof: notes on it\n",
    "junit.xml": '<?xml version="1.0" encoding="utf-8"?>\n<testsuites>'
    '<testsuite name="shardproof" tests="1"/></testsuites>\n',
    "report.html": "<!doctype html>\n<title>Coverage</title></html>\n",
    "report.json": '{"format": 1, "accuracy": 0.9}',
    "findings": "",
}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def released_folder(toy):
    for part in "whole-report", "overviews":
        shutil.copytree(RELEASED / part, toy.out, dirs_exist_ok=True)


@pytest.mark.parametrize("name", USERS_OWN)
@pytest.mark.parametrize("has_earlier_pass", [False, True])
def test_a_folder_with_a_file_of_the_users_is_refused_untouched(toy, name, has_earlier_pass):
    toy.out.mkdir()
    if has_earlier_pass:
        assert toy.replay(CASE).status == 0
    (toy.out / name).write_text(USERS_OWN[name])
    before = contents(toy.out)
    resume = ["check-resume", "--steps", 2, *OUT, "--", "false", "{dir}", "{steps}"]
    for result in toy.replay(CASE), toy.run(*resume):
        assert_refused(result, f"shardproof-report/{name}")
        assert "give another --out" in result.stderr
    assert_refused(toy.run("run", "--suite", "nope"), "nope")
    assert_refused(toy.run("report"), f"shardproof-report/{name}" if has_earlier_pass else "report")
    assert contents(toy.out) == before


@pytest.mark.parametrize("name", ["summary.md", "junit.xml", "report.html"])
def test_an_overview_that_was_edited_or_made_a_link_is_the_users(toy, name):
    path = toy.replay(CASE).out / name
    ours = path.read_text()
    for edited in f"{ours}A note.\n", ours.replace("toy", "our toy", 1):
        path.write_text(edited)
        assert_refused(toy.replay(CASE), name)
    path.unlink()
    path.symlink_to("nowhere")
    assert_refused(toy.replay(CASE), name)


@pytest.mark.parametrize("pattern", ["cases/*.json", "findings/*.md", "findings/*.py"])
def test_a_finding_that_comes_again_does_not_replace_an_edited_file(toy, pattern):
    (path,) = toy.replay(CASE, **LOSES).out.glob(pattern)
    assert toy.replay(CASE, **LOSES).status == 1
    path.write_text(edited := f"{path.read_text()}\n")
    assert toy.run("report").status == (0 if path.suffix == ".json" else 2)
    assert_refused(toy.replay(CASE, **LOSES), path.name)
    assert path.read_text() == edited


def test_an_edited_case_is_replayed_into_its_own_folder_and_stays(toy):
    (path,) = toy.replay(CASE, **LOSES).out.glob("cases/*.json")
    path.write_text(CASE.model_dump_json())
    assert toy.run("replay", path, *OUT, **LOSES).status == 1
    assert path.read_text() == CASE.model_dump_json()


@pytest.mark.parametrize("lost", ["", "report.json", "summary.md"])
def test_the_folder_of_the_first_release_is_used_again_even_if_it_is_not_whole(toy, lost):
    released_folder(toy)
    if lost:
        (toy.out / lost).unlink()
    assert toy.replay(CASE).status == 0


def test_the_overviews_of_the_first_release_are_made_again_unless_they_are_edited(toy):
    released_folder(toy)
    assert toy.run("report").status == 0
    released_folder(toy)
    with (toy.out / "summary.md").open("a") as file:
        file.write("A note.\n")
    assert_refused(toy.run("report"), "summary.md")


def test_a_bug_report_in_other_words_is_still_replaced_and_removed(toy, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("shardproof._report.outputs.bug_report", lambda *_: "Other words.\n")
        (path,) = toy.replay(CASE, **LOSES).out.glob("findings/*.md")
        other_words = path.read_bytes()
    assert toy.run("report").status == 0
    assert "## To reproduce" in path.read_text()
    path.write_bytes(other_words)
    assert toy.replay(CASE).status == 0
    assert not path.exists()


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_bug_report_without_a_seal_stops_no_run_and_loses_no_edit(toy, is_edited):
    (path,) = toy.replay(CASE, **LOSES).out.glob("findings/*.md")
    sealed = path.read_text()
    unsealed = sealed[: sealed.rindex("<!-- Written by")]
    edited = unsealed.replace("## Steps", "A note.\n\n## Steps")
    path.write_text(edited if is_edited else unsealed)
    for result in toy.replay(CASE, **LOSES), toy.run("report"), toy.replay(CASE, **LOSES):
        assert result.status != 2, result
        assert ("Keeping" in result.stderr) == is_edited
        assert path.read_text() == (edited if is_edited else sealed)
    assert (toy.replay(CASE).status, path.exists()) == (0, is_edited)
