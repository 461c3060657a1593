"""`check-resume` on a loop that is watched, and is sound or has one bad habit."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from shardproof._resume.findings import describe_known_bug
from shardproof._resume.watching import known_bugs
from support import TOY_FOLDER, Shell, assert_refused
from written import command

pytestmark = pytest.mark.processes
TOY = [sys.executable, TOY_FOLDER / "observed_script.py"]
SCRIPT = [*TOY, "{dir}", "{steps}"]


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status, said = command("check-resume", "--scratch", tmp_path / "scratch", *words)
        return status, said, json.loads(Path("shardproof-report/report.json").read_text())

    return run


@pytest.mark.parametrize(
    ("habits", "status", "words"),
    [
        ("", 0, "resumed after step 2 and step 4, it has the same state as at the save"),
        ("numbered schedule logs", 0, "it trains as if it never stopped"),
        ("in-place", 0, "resumed after step 2 and step 4"),
        ("unseeded", 0, "it trains as if it never stopped"),
        ("unseeded unrepeatable", 0, "since the job is not repeatable"),
        ("at-the-end", 0, "resumed after step 3 and step 5"),
        ("forgets-momentum", 1, "state 'momentum': saved, but not loaded"),
        ("unsaved-momentum unrepeatable", 1, "state 'momentum': never saved"),
        ("forgets-momentum at-the-end", 1, "state 'momentum': saved, but not loaded"),
        ("unsaved-noise unseeded unrepeatable", 1, "random state 'noise': never saved"),
        ("forgets-position", 1, "gets the batch of step 1 again, and not that of step 3"),
        ("skips unrepeatable", 1, "the batch of step 4, and skips that of step 3"),
        ("shuffles", 1, "gets its data in another order"),
        ("counts-from-resume", 1, "The resumed job repeats batches, in resume 2"),
        ("numbered oldest", 1, "ignores the checkpoint that it saved after resuming"),
        ("unsaved-warm-up", 1, "`warm_up` was 2 and is 0"),
        ("on-a-flag", 1, "give its flag in --resume-with"),
        ("on-a-flag unseeded", 1, "never opens state.pkl"),
        ("crashes", 1, "it fails in or after step 3"),
        ("only-best", 2, "the resumed run saved nothing"),
        ("counts-further", 2, "goes on past step 8"),
        ("never-saves", 2, "--save_steps 2"),
        ("at-the-end unseeded", 2, "the state that it saved is not known"),
        ("full-disk", 2, "the disk is full"),
    ],
)
def test_the_verdict(check, habits, status, words):
    actual, said, report = check("--steps", 8, "--", *SCRIPT, *habits.split())
    assert (actual, words in said, report["launch"]) == (status, True, "watched"), said
    assert report["cases"] <= 4
    assert "<b>no such" not in Path("shardproof-report/report.html").read_text()


def test_everything_that_was_lost_is_reported_at_once(check):
    habits = ["forgets-momentum", "unsaved-noise", "forgets-position"]
    _, said, report = check("--", *SCRIPT, *habits)
    lost, batches = report["findings"]
    assert [x["part"][1] for x in lost["differences"]] == ["momentum", "noise"], said
    assert batches["id"] == "other-batches"
    rows = lost["exhibits"]["picture"]["rows"]
    assert (rows["momentum"][0], rows["weights"][:2], set(rows["step"])) == ("x", "=x", {"="})
    assert "Where each part first differs" in Path("shardproof-report/report.html").read_text()


def test_a_job_with_no_count_of_steps_is_stopped(check):
    status, said, _ = check("--", *TOY, "{dir}", 10**9)
    assert (status, "the same batches in 22 steps" in said) == (0, True), said


def test_an_export_is_not_taken_for_the_checkpoint(check):
    status, said, _ = check("--", *SCRIPT, "exports")
    assert (status, "resumed after step 2 and step 4" in said) == (0, True), said


def test_more_runs_resume_more_often(check):
    status, said, _ = check("--runs", 6, "--", *SCRIPT)
    assert (status, "after step 2, step 4, step 6 and step 8" in said) == (0, True), said


@pytest.mark.parametrize(
    "flags",
    [
        ["--resume-with=--from={checkpoint}"],
        ["--resume-command", f"{TOY[0]} '{TOY[1]}' {{dir}} 20 numbered"],
    ],
)
def test_a_job_is_told_how_to_resume(check, flags):
    status, said, _ = check(*flags, "--", *SCRIPT, "numbered", "on-a-flag")
    assert status == 0, said


def test_a_fixed_folder_is_made_and_removed(check, tmp_path):
    (tmp_path / "code").mkdir()
    status, said, _ = check("--dir", "runs/out", "--", *TOY, "code/../runs/out", 8)
    assert (status, (tmp_path / "runs").exists()) == (0, False), said


def test_a_fixed_folder_that_exists_is_left_alone(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "weights").write_text("weeks of work")
    assert_refused(Shell(tmp_path).run("check-resume", "--dir", "out", "--", "true"), "out exists")
    assert (tmp_path / "out" / "weights").read_text() == "weeks of work"


def test_the_failing_checkpoint_is_kept_until_the_next_check(check):
    _, _, report = check("--", *SCRIPT, "crashes")
    kept = report["findings"][0]["exhibits"]["checkpoint"]
    result = subprocess.run(kept["command"], shell=True, capture_output=True, text=True)
    assert "no such slot" in result.stderr
    assert check("--", *SCRIPT)[0] == 0
    assert not Path(kept["path"]).exists()


def test_the_users_own_sitecustomize_runs_and_a_script_may_set_the_path(check, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "sitecustomize.py").write_text("open('has-run', 'a').write('x')")
    script = ["sh", "-c", 'PYTHONPATH=own exec "$@"', "sh", sys.executable, "-c"]
    job = "import shardproof._observer.startup as s, runpy, sys; sys.argv.pop(0); "
    job += "assert any(isinstance(x, s._HookingFinder) for x in sys.meta_path); "
    job += "runpy.run_path(sys.argv[0])"
    status, said, _ = check("--", *script, job, *SCRIPT[1:])
    assert (status, (tmp_path / "has-run").read_text()) == (0, "xxx"), said


def test_observe_does_nothing_outside_a_check(tmp_path):
    job = "import shardproof, sys; shardproof.observe({}); assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", job], check=True, cwd=tmp_path)
    assert not os.listdir(tmp_path)


def test_a_loss_can_be_ignored_or_accepted_and_hides_no_other(check):
    script = ["sh", "-c", 'exec "$@" $(cat habits)', "sh", *SCRIPT]
    Path("habits").write_text("forgets-momentum")
    assert check("--", *script)[0] == 1
    assert command("accept", "lost-state")[0] == 0
    assert "NOTHING NEW" in check("--", *script)[1]
    Path("habits").write_text("forgets-momentum forgets-weights")
    status, said, _ = check("--", *script)
    assert (status, re.findall(r"\n  state '(\w+)'", said)) == (1, ["weights"]), said


def test_each_known_bug_that_a_finding_may_name_is_in_the_ledger():
    source = Path(known_bugs.__file__).read_text()
    names = re.findall(r'"((?:tf|tfra|torch|keras|accelerate|lightning)-[a-z-]+)"', source)
    assert len(names) > 10
    assert all(name in describe_known_bug(name) for name in names)
