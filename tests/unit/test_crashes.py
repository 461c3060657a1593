"""`check-resume --kill` on a loop whose save is safe, or has one bad habit."""

import json
import pickle
import shlex
import sys
from pathlib import Path

import pytest

from support import TOY_FOLDER, Shell, wait_until
from written import command

pytestmark = pytest.mark.processes
SCRIPT = [sys.executable, TOY_FOLDER / "saving_script.py", "{dir}", "{steps}"]
EXTENDED = pytest.mark.extended
# For each habit, the finding that it must cause, and words of its window.
FAULTS = {
    "in-place": ("save-not-atomic", "in save 2, from the truncation of step-0/state0.pkl until"),
    "pointer-first": ("save-not-atomic", "in save 1, from the rename of latest.tmp to latest"),
    "deletes-first": ("save-loses-work", "from the removal of latest until the rename of"),
    "optional-last": ("save-mixes-states", "until the rename of step-2/noise.tmp to"),
    "async no-copy": ("async-save-not-copied", "when the background writer is one step late"),
    "saves-in-handler": ("preemption-breaks-save", "resumes with a state that it never had"),
    "swallows-write-error": ("full-disk-ignored", "job cannot start"),
    "swallows-save-error": ("full-disk-ignored", "carries on without its save, and says nothing"),
}


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(habits, *flags):
        flags = [
            "--steps",
            8,
            "--seed",
            0,
            "--scratch",
            tmp_path / "scratch",
            *(flags or ["--kill"]),
        ]
        status, said = command("check-resume", *flags, "--", *SCRIPT, *habits.split())
        report = json.loads(Path("shardproof-report/report.json").read_text())
        return status, said, {each["id"]: each for each in report["findings"]}

    return run


@pytest.mark.parametrize(
    "habits",
    [
        "async unseeded",
        "saves-after-notice unseeded unrepeatable",
        "unwatched saves-after-notice warns",
        "at-the-end saves-after-notice",
        pytest.param("warns", marks=EXTENDED),
        pytest.param("unwatched async", marks=EXTENDED),
        pytest.param("two-ranks saves-after-notice", marks=EXTENDED),
        pytest.param("two-ranks unwatched", marks=EXTENDED),
    ],
)
def test_a_safe_save_passes_every_state(check, habits):
    status, said, _ = check(habits, "--power-cut")
    assert (status, "since an even sample" in said, "a save that prunes" in said) == (
        0,
        False,
        False,
    ), said
    assert "a power cut can leave in saves 1, 2 and" in said


@pytest.mark.parametrize(
    "way", ["unseeded unrepeatable", pytest.param("unwatched", marks=EXTENDED)]
)
@pytest.mark.parametrize("habits", FAULTS)
def test_a_planted_fault_is_found(check, habits, way):
    status, said, findings = check(f"{habits} {way}")
    name, words = FAULTS[habits]
    assert (status, name in findings, words in said) == (1, True, True), said


@pytest.mark.parametrize("habit", ["no-file-sync", "no-folder-sync"])
def test_a_missing_sync_shows_only_in_a_power_cut(check, habit):
    status, said, findings = check(habit, "--power-cut", "--kills", 40)
    assert (status, list(findings)) == (1, ["save-not-durable"]), said


@pytest.mark.parametrize(
    ("habits", "words"),
    [
        pytest.param("no-barrier", "with rank 1 last, from the rename of latest", marks=EXTENDED),
        ("no-barrier renames-folder", "with rank 1 last, from the rename of latest.tmp to latest"),
        pytest.param("no-barrier renames-folder unwatched", "with rank 1 last", marks=EXTENDED),
        pytest.param("no-barrier renames-folder at-the-end", "with rank 1 last", marks=EXTENDED),
        pytest.param("no-barrier unwatched", "with rank 1 last", marks=EXTENDED),
        pytest.param("commits-anyway", "when rank 1 is killed", marks=EXTENDED),
    ],
)
def test_a_rank_dies_while_the_other_finishes(check, habits, words):
    status, said, _ = check(f"two-ranks {habits}", "--kill", "--hang-limit", 10)
    assert (status, words in said) == (1, True), said


def test_the_files_of_a_killed_save_may_block_the_next(check):
    status, said, findings = check("needs-a-new-folder")
    assert (status, list(findings)) == (1, ["cannot-save-again"]), said


def test_a_later_save_that_is_passed_over(check):
    status, said, _ = check("sorts-as-text", "--kills", 8)
    assert (status, "in save 8, the job starts from an older save" in said) == (1, True), said


def test_a_sample_says_so(check):
    status, said, _ = check("", "--kills", 5)
    assert (status, "an even sample of 5 was taken" in said) == (0, True), said


def test_a_finding_is_drawn_rebuilt_and_accepted(check, tmp_path):
    _, _, findings = check("deletes-first")
    exhibits = findings["save-loses-work"]["exhibits"]
    (line,) = exhibits["saves"]
    verdicts = [mark["verdict"] for each in line["stations"] for mark in each["marks"]]
    assert verdicts == ["old", *["nothing"] * (len(verdicts) - 2), "new"]
    assert "removal of latest" in Path("shardproof-report/report.html").read_text()
    _, rebuild, record, _, _ = shlex.split(exhibits["rebuild"])
    assert command(rebuild, record, line["stations"][0]["marks"][0]["number"], "before")[0] == 0
    assert pickle.loads((tmp_path / "before/latest").read_bytes()) == "step-2"
    assert command(*shlex.split(exhibits["rebuild"])[1:])[0] == 0
    assert not (tmp_path / shlex.split(exhibits["rebuild"])[-1] / "latest").exists()
    assert command("accept", "save-loses-work")[0] == 0
    assert check("deletes-first")[0] == 0


def test_only_the_accepted_cause_is_excused(check):
    assert set(check("in-place")[2]) == {"save-not-atomic", "save-mixes-states"}
    assert command("accept", "save-not-atomic")[0] == 0
    status, _, findings = check("in-place")
    statuses = {name: each["status"] for name, each in findings.items()}
    assert (status, statuses) == (1, {"save-not-atomic": "known", "save-mixes-states": "new"})


@pytest.mark.parametrize(
    ("library", "words"),
    [
        ("threading.Thread(target=time.sleep, args=[99], daemon=True).start()", "started a thread"),
        (
            "sys.argv[0] == '-c' and setattr(pickle, 'loads', None)",
            "Starting again, launched plainly",
        ),
    ],
)
def test_a_fork_that_would_mislead_is_not_used(tmp_path, library, words):
    """The second library behaves otherwise in the fork server, and would fail every state."""
    (site := tmp_path / "site-packages").mkdir()
    (site / "library.py").write_text(f"import pickle, sys, threading, time\n{library}")
    (tmp_path / "job.py").write_text(f"import library\n{SCRIPT[1].read_text()}")
    job = [sys.executable, "job.py", *SCRIPT[2:]]
    result = Shell(tmp_path).run("check-resume", "--kills", 6, "--", *job, PYTHONPATH=str(site))
    assert (result.status, words in result.stderr) == (0, True), result


def test_a_checkpoint_that_names_its_own_path_is_tried_there(check):
    status, said, findings = check("pointer-first absolute")
    assert (status, "save-not-atomic" in findings) == (1, True), said
    assert ("1 at a time" in said, "Starting again" in said) == (True, False), said


def test_no_fork_outlives_shardproof(tmp_path):
    shell = Shell(tmp_path)
    driver = shell.start(
        "check-resume", "--power-cut", "--scratch", tmp_path, "--", *SCRIPT, "two-ranks"
    )
    wait_until(lambda: any(tmp_path.glob("shardproof*/forks-of-job/*")), "a job is forked")
    driver.kill()
    assert shell.finish(driver).report["verdict"] == "undecided"
