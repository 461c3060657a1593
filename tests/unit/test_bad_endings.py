"""A run that ends badly never looks green, and status 1 is for findings alone."""

import json
import shlex
import shutil
import signal
from pathlib import Path
from xml.etree import ElementTree

import pytest

from shardproof._cli import commands, search_commands
from support import assert_refused, make_case, wait_until

pytestmark = pytest.mark.processes

CASE = make_case(ranks=[1, 1], keys={"user": [-1, 2]})
OUT = ["--out", "shardproof-report"]
RELEASED = Path(__file__).parent / "format1"


def assert_undecided(out):
    assert json.loads((out / "report.json").read_text())["verdict"] == "undecided"
    assert ElementTree.parse(out / "junit.xml").find(".//error") is not None
    assert "UNDECIDED" in (out / "summary.md").read_text()
    assert "? Undecided" in (out / "report.html").read_text()


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.glob("*/*")}


def in_shell(toy, script):
    """In a mount namespace of its own, so that the script can make a small disk."""
    toy.command[:0] = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGKILL, -9), (signal.SIGHUP, 2)])
def test_an_earlier_pass_is_gone_and_the_folder_is_free_again(toy, ending, status):
    assert toy.replay(CASE).status == 0
    note = toy.folder / "note"
    driver = toy.start("replay", "case.json", *OUT, TOY_FAULT="waits", TOY_NOTE=str(note))
    wait_until(note.exists, "a rank is restoring")
    second = toy.start("replay", "case.json", *OUT)
    assert "another run is writing in shardproof-report" in second.communicate()[1]
    driver.send_signal(ending)
    result = toy.finish(driver)
    assert (result.status, second.returncode) == (status, 2)
    assert_undecided(result.out)
    assert toy.replay(CASE).status == 0


def test_a_killed_run_keeps_what_it_had_found(toy):
    flags = ["--seed", 1, "--max-ranks", 1, "--shrink-budget", 0, "--suite", "round-trip"]
    driver = toy.start("run", *flags, TOY_FAULT="loses-negative")
    wait_until(lambda: list(toy.folder.glob("*/cases/*.json")), "it has a finding")
    driver.kill()
    result = toy.finish(driver)
    assert result.case_of(result.findings()[0]).system == "toy"
    assert "has not finished" in result.report["undecided"][0]["reason"]


@pytest.mark.parametrize("flags", [["--suite", "nope"], ["--launcher", "nope"]])
def test_a_run_that_is_refused_leaves_no_pass(toy, shell, flags):
    assert toy.replay(CASE).status == 0
    result = toy.run("run", *flags)
    assert_refused(result, "nope")
    assert_undecided(result.out)
    assert "nope" in result.report["undecided"][0]["reason"]


def test_a_run_without_cases_excuses_nothing_in_a_comparison(toy, shell):
    report = json.loads((RELEASED / "report" / "report.json").read_text())
    toy.run("run", "--launcher", "nope", "--out", "old")
    report["findings"][0] |= {"status": "known", "listed_for": ["1.0"]}
    (shell.folder / "new.json").write_text(json.dumps(report | {"system": "toy"}))
    assert shell.run("compare", "old", "new.json").status == 1


def test_a_reused_folder_loses_only_what_shardproof_wrote(toy):
    out = toy.replay(CASE, TOY_FAULT="loses-negative").out
    found = files_in(out)
    assert_refused(toy.run("run", "--suite", "nope"), "nope")
    assert (files_in(out), len(found)) == (found, 4), "a mistyped flag must lose no finding"
    (edited,) = out.glob("findings/*.py")
    edited.write_text("# Mine now.")
    (out / "cases" / "mine.json").write_text(CASE.model_dump_json())
    assert toy.replay(CASE).status == 0
    assert files_in(out) == {"cases/mine.json", f"findings/{edited.name}"}


def test_the_files_of_a_released_version_are_removed_but_the_case_that_is_replayed(toy):
    shutil.copytree(RELEASED / "whole-report", toy.folder / "shardproof-report")
    (case,) = toy.folder.glob("*/cases/*.json")
    result = toy.run("replay", case, *OUT)
    # Its bug report has no seal, so it is removed only as long as the wording stays the same.
    left = files_in(result.out) - {f"findings/{case.stem}.md"}
    assert (result.status, left) == (0, {f"cases/{case.name}"}), result


@pytest.mark.parametrize(
    ("redirection", "fault", "status"),
    [
        (">/dev/full", "", 2),
        (">&-", "", 2),
        (">/dev/full 2>&1", "loses-negative", 1),
        ("2>/dev/full", "", 0),
        ("2>&-", "", 0),
    ],
)
def test_a_broken_output_stream_is_no_finding(toy, redirection, fault, status):
    toy.command[:0] = ["sh", "-c", f'exec "$@" {redirection}', "sh"]
    result = toy.replay(CASE, TOY_FAULT=fault)
    assert (result.status, result.report["cases"]) == (status, 1), result
    assert "Traceback" not in result.stderr
    assert "Exception" not in result.stderr


def test_a_full_report_disk_is_no_finding_and_leaves_no_pass(toy):
    out = shlex.quote(str(toy.replay(CASE).out))
    fill = f"mount -t tmpfs -o size=64k none full; cp {out}/report.json full; cat /dev/zero >full/x"
    in_shell(toy, f'mkdir full; {fill} 2>&-; "$@"; status=$?; ls -A full; exit $status')
    result = toy.run("replay", "case.json", "--out", "full")
    assert_refused(result, "No space left")
    assert result.stdout.split() == ["x"]


def test_what_fails_on_a_full_scratch_disk_is_not_blamed_on_the_system(toy):
    in_shell(toy, 'mkdir small; mount -t tmpfs -o size=256k none small; exec "$@"')
    result = toy.replay(CASE, "--scratch", "small", TOY_FAULT="loses-negative")
    assert (result.status, "was full" in result.stdout) == (2, True), result


@pytest.mark.parametrize("error", [MemoryError, ZeroDivisionError])
def test_no_error_of_shardproofs_has_status_1(monkeypatch, error):
    def fail(_):
        raise error

    monkeypatch.setattr(search_commands, "_systems", fail)
    assert commands.run_command(["systems"]) == 2
