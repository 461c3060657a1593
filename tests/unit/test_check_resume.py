"""`check-resume` on a script that is sound, or has one bad habit."""

import json
import re
import sys
from xml.etree import ElementTree

import pytest

from support import TOY_FOLDER, Shell, assert_refused, wait_until
from written import command

pytestmark = pytest.mark.processes
SCRIPT = [sys.executable, "-S", TOY_FOLDER / "training_script.py", "{dir}", "{steps}"]


@pytest.mark.parametrize(
    ("habits", "flags", "status", "words"),
    [
        ("", "", 0, "resumed from step 3 and step 5, it ends as if it never stopped"),
        ("json", "", 0, "depends on its checkpoint"),
        ("idle-saves-nothing folders", "", 0, "HOLDS"),
        ("as-it-goes schedule", "", 0, "resumed from save 1 of 4 and save 2 of 4 and save 3"),
        ("as-it-goes schedule folders json", "", 0, "resumed from save 1 of 4"),
        ("forgets-momentum", "", 1, "momentum' did not come back"),
        ("forgets-lr as-it-goes", "", 1, "/lr' did not come back"),
        ("forgets-position", "", 1, "/position' did not come back"),
        ("forgets-late", "", 1, "/position' did not come back"),
        ("forgets-rng", "", 1, "/rng' did not come back"),
        ("forgets-weights unseeded", "", 1, "/weights' did not come back"),
        ("unsaved-position", "", 1, "most often the data position or the random state"),
        ("forgets-momentum idle-saves-nothing", "", 1, "since the command saved nothing"),
        ("ignores", "", 1, "ignores its checkpoint"),
        ("ignores json", "", 1, "ignores its checkpoint"),
        ("ignores json as-it-goes", "", 1, "ignores its checkpoint"),
        ("checksum", "", 0, "depends on its checkpoint"),
        ("ignores checksum", "", 1, "ignores its checkpoint"),
        ("checksum hangs-on-damage", "--hang-limit 5", 2, "when resuming from step 5 with changed"),
        ("ignores json fails-when-done", "", 2, "nothing shows that it uses its checkpoint"),
        ("done-or-afresh", "", 1, "ignores its checkpoint"),
        ("cannot-resume", "", 1, "| the checkpoint is <b>unreadable</b>"),
        ("fails-once", "", 2, "but ran well from the same checkpoint later"),
        ("unseeded", "", 2, "is not repeatable"),
        ("timestamp", "", 2, "differ in value 'progress.json/saved_at'"),
        ("timestamp", "--ignore saved_at", 0, "HOLDS"),
        ("schedule", "", 2, "depends on the total of steps"),
        ("no-checkpoint", "", 2, "wrote no checkpoint"),
        ("json step-only", "", 2, "would show nothing"),
        ("", "--checkpoint elsewhere", 2, "wrote no checkpoint"),
        ("{ranks}", "--ranks 2 --resume-ranks 3", 0, "is unchanged, from 2 ranks to 3"),
        ("{ranks} idle-saves-nothing", "--ranks 2 --resume-ranks 3", 2, "was not compared"),
        ("folders", "--kill --seed 1", 0, "killed at 4 points"),
        ("in-place", "--kill --seed 1", 1, "the save is not atomic"),
        ("", "--kill --seed 1", 1, "the save is not atomic"),  # Each file is, but not the two.
        ("", "--runs 9", 0, "step 2 and step 3 and step 4 and step 5 and step 6"),
    ],
)
def test_the_verdict(tmp_path, habits, flags, status, words):
    flags = ["--steps", 8, "--out", tmp_path, *flags.split()]
    actual, said = command("check-resume", *flags, "--", *SCRIPT, *habits.split())
    assert (actual, words in said) == (status, True), said
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["cases"] <= 6 + ("checksum" in habits) or {"--kill", "--runs"} & set(flags)
    counts = ElementTree.parse(tmp_path / "junit.xml").getroot().attrib
    assert (int(counts["failures"]), int(counts["errors"])) == (status == 1, status == 2)
    assert "<b>unreadable" not in (tmp_path / "report.html").read_text()


def test_no_process_is_left_after_the_time_limit_or_a_kill_of_shardproof(tmp_path):
    shell, words = Shell(tmp_path), ["--steps", 8, "--", *SCRIPT, "daemon", "hangs"]
    result = shell.run("check-resume", "--hang-limit", 1, *words)
    assert (result.status, "had not ended after" in result.stdout) == (2, True), result
    driver = shell.start("check-resume", "--scratch", tmp_path, *words)
    wait_until(lambda: any(x.info["name"] == "sleep" for x in shell.processes()), "the job runs")
    driver.kill()
    assert shell.finish(driver).report["verdict"] == "undecided"


def test_bad_usage(tmp_path):
    def run(*words):
        return Shell(tmp_path).run("check-resume", "--steps", 8, *words)

    assert_refused(run("--", "python", "{dir}"), "must have {steps}")
    assert_refused(run("--resume-ranks", 2, "--", *SCRIPT), "must have {ranks}")
    assert "cannot run no-such-program" in run("--", "no-such-program", "{dir}{steps}").stdout


def test_a_missing_tensorstore_is_not_blamed_on_the_job(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorstore", None)
    (tree := tmp_path / "_METADATA").write_text('{"tree_metadata": {}}')
    words = ["env", "STEPS={steps}", "cp", tree, "{dir}"]
    status, said = command("check-resume", "--steps", 8, "--out", tmp_path / "out", "--", *words)
    assert (status, "pip install tensorstore" in said) == (2, True), said


@pytest.fixture
def resume(tmp_path, monkeypatch):
    """The script takes its habits from a file, so that the command line stays the same."""
    monkeypatch.chdir(tmp_path)

    def run(habits, *flags):
        (tmp_path / "habits").write_text(habits)
        script = ["sh", "-c", 'exec "$@" $(cat habits)', "sh", *SCRIPT]
        return command("check-resume", "--steps", 8, *flags, "--", *script)

    return run


def test_an_accepted_loss_is_known_and_excuses_no_other(resume, tmp_path):
    assert resume("forgets-lr")[0] == 1
    assert command("accept", "lost-state")[0] == 0
    status, said = resume("forgets-lr")
    assert (status, "NOTHING NEW, but 1 known bug lost data" in said) == (0, True), said
    assert "since a known finding ended the runs" in said
    assert json.loads((tmp_path / "shardproof-report/report.json").read_text())["known_losses"] == 1
    assert resume("forgets-lr", "--strict")[0] == 1
    assert resume("forgets-lr", "--ledger", "shipped")[0] == 1
    status, said = resume("forgets-lr", "--kill")
    assert (status, "before those for --kill" in said) == (2, True), said
    status, said = resume("forgets-lr forgets-position")
    assert (status, re.findall(r"changed-bits: value '.*/(\w+)'", said)) == (1, ["position"]), said
    assert command("check-resume", "--steps", 8, "--", *SCRIPT, "forgets-lr")[0] == 1


@pytest.mark.parametrize(
    ("habits", "finding", "other"),
    [
        ("cannot-resume", "cannot-resume", "ignores"),
        ("ignores", "checkpoint-ignored", "forgets-lr"),
    ],
)
def test_a_finding_of_no_part_can_be_accepted_too(resume, habits, finding, other):
    assert resume(habits)[0] == 1
    assert command("accept", finding)[0] == 0
    assert (resume(habits)[0], resume(other)[0]) == (0, 1)
