"""`check-resume` on a script that cannot be watched, and is sound or has one bad habit."""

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
        ("as-it-goes schedule", "", 0, "resumed from save 1 and save 2"),
        ("as-it-goes schedule folders json", "", 0, "resumed from save 1 and save 2"),
        ("as-it-goes folders link read-only", "", 0, "resumed from save 1 and save 2"),
        ("as-it-goes folders settings heartbeat", "", 0, "history, settings.txt, written as a log"),
        ("folders settings heartbeat", "", 0, "resumed from step 3 and step 5"),
        ("as-it-goes unseeded", "", 0, "HOLDS"),
        ("unseeded", "", 0, "since two runs from the start differ"),
        ("timestamp", "", 0, "value 'progress.json/saved_at', which two runs"),
        ("timestamp as-it-goes", "", 0, "value 'progress.json/saved_at', which two runs"),
        ("timestamp", "--ignore saved_at", 0, "HOLDS"),
        ("forgets-momentum", "", 1, "momentum' did not come back"),
        ("forgets-lr as-it-goes", "", 1, "all that it saves but 'progress.json/lr'"),
        ("forgets-position", "", 1, "/position' did not come back"),
        ("forgets-late", "", 1, "/position' did not come back"),
        ("forgets-rng", "", 1, "/rng' did not come back"),
        ("forgets-weights unseeded", "", 1, "/weights' did not come back"),
        ("unsaved-position as-it-goes", "", 1, "random state or the place in the data"),
        ("forgets-momentum idle-saves-nothing as-it-goes", "", 1, "the command saved nothing"),
        ("ignores", "", 1, "ignores its checkpoint"),
        ("ignores json", "", 1, "ignores its checkpoint"),
        ("ignores json as-it-goes", "", 1, "ignores its checkpoint"),
        ("ignores checksum", "", 1, "ignores its checkpoint"),
        ("never-looks unseeded", "", 1, "never opens arrays.safetensors"),
        ("checksum", "", 0, "depends on its checkpoint"),
        ("checksum afresh-on-damage", "", 0, "depends on its checkpoint"),
        ("checksum quits-on-damage ignores", "", 1, "ignores its checkpoint"),
        ("done-or-afresh as-it-goes", "", 1, "ignores its checkpoint"),
        ("done-or-afresh", "", 2, "nothing shows that the job uses its checkpoint"),
        ("ignores json fails-when-done", "", 2, "nothing shows that the job uses its checkpoint"),
        ("cannot-resume", "", 1, "| the checkpoint is <b>unreadable</b>"),
        ("fails-once", "", 2, "but ran well from the same checkpoint later"),
        ("unsaved-position", "", 2, "or derive its schedule from {steps}"),
        ("schedule", "", 2, "or derive its schedule from {steps}"),
        ("no-checkpoint", "", 2, "wrote no checkpoint"),
        ("json step-only", "", 2, "would show nothing"),
        ("", "--checkpoint elsewhere", 2, "wrote no checkpoint"),
        ("{ranks}", "--ranks 2 --resume-ranks 3", 0, "trains on 3 ranks, and saves the same state"),
        ("{ranks} idle-saves-nothing", "--ranks 2 --resume-ranks 3", 2, "was not compared"),
        ("folders", "--kill --seed 1", 0, "a kill can leave in saves 1 and 2"),
        ("folders as-it-goes", "--kill --seed 1", 0, "a kill can leave in saves 1 and 2"),
        ("in-place", "--kill --seed 1", 1, "cannot start after a kill"),
        (
            "",
            "--kill --seed 1",
            1,
            "a state that it never had",
        ),  # Each file is atomic, but not both.
        ("", "--runs 7", 0, "step 2, step 3, step 4, step 5 and step 6"),
    ],
)
def test_the_verdict(tmp_path, habits, flags, status, words):
    flags = ["--steps", 8, "--out", tmp_path, "--scratch", tmp_path / "scratch", *flags.split()]
    actual, said = command("check-resume", *flags, "--", *SCRIPT, *habits.split())
    assert (actual, words in said) == (status, True), said
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["launch"].startswith("by its files")
    if not status and "as-it-goes" in habits and "--kill" not in flags:
        assert report["cases"] <= 4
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


def test_a_launch_script_may_end_its_own_process_group(tmp_path):
    script = ["sh", "-c", 'trap "kill 0" EXIT; "$@"', "sh", *SCRIPT, "daemon", "as-it-goes"]
    result = Shell(tmp_path).run("check-resume", "--steps", 8, "--", *script)
    assert result.status == 0, result


def test_a_signal_in_the_first_moments_leaves_no_old_pass(tmp_path):
    shell = Shell(tmp_path)
    assert shell.run("check-resume", "--", *SCRIPT).status == 0
    # It comes as the command imports its first large library.
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "sys.addaudithook(lambda e, x: e == 'import' and x[0] == 'pydantic' and "
        "os.kill(os.getpid(), 15))"
    )
    result = shell.run("check-resume", "--", *SCRIPT, PYTHONPATH=str(tmp_path))
    assert (result.status, result.report["verdict"]) == (2, "undecided"), result


@pytest.mark.parametrize("habits", ["as-it-goes folders", "as-it-goes folders ignores"])
def test_a_full_scratch_disk_is_undecided(tmp_path, habits):
    """The disk has room for the observer and the first saves, but not for every run."""
    (tmp_path / "small").mkdir()
    mount = 'mount -t tmpfs -o size=3m none small && exec "$@"'
    inside = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    shell = Shell(tmp_path, [*inside, sys.executable, "-m", "shardproof"])
    flags = ["--steps", 300, "--scratch", "small"]
    result = shell.run("check-resume", *flags, "--", *SCRIPT, *habits.split())
    assert (result.status, "the disk is full" in result.stdout) == (2, True), result


def test_scratch_space_and_logs_stay_bounded(tmp_path):
    """Each run prints 30 MB, and as it ends it notes how much the scratch folder holds."""
    script = '"$@"; yes | head -c 30000000; sleep 0.2; du -sb {dir}/.. >>used; du -sb {dir} >>own'
    job = ["sh", "-c", script, "sh", *SCRIPT, "as-it-goes", "folders"]
    result = Shell(tmp_path).run("check-resume", "--steps", 200, "--", *job)
    used, own = (
        max(int(line.split()[0]) for line in (tmp_path / name).read_text().splitlines())
        for name in ("used", "own")
    )
    assert (result.status, used < 2.2 * own + 6e6) == (0, True), (result, used, own)


@pytest.mark.parametrize(("noise", "status"), [("0", 0), ("random.random()", 2)])
def test_weights_in_a_text_are_not_taken_for_a_time(tmp_path, noise, status):
    job = f"""
import os, random, sys
path = sys.argv[1] + "/weights"
step, *weights = map(float, open(path).read().split()) if os.path.exists(path) else [0] * 21
for step in range(int(step) + 1, 9):
    weights = [0.9 * each + step / 7 + {noise} for each in weights]
    with open(path, "w") as file:
        print(step, *weights, file=file)
"""
    result = Shell(tmp_path).run("check-resume", "--", sys.executable, "-c", job, "{dir}")
    assert (result.status, "not repeatable" in result.stdout) == (status, bool(status)), result


def test_bad_usage(tmp_path):
    def run(*words):
        return Shell(tmp_path).run("check-resume", "--steps", 8, *words)

    assert_refused(run("--", "python", "train.py"), "must have {dir}")
    assert_refused(run("--", "python", "{dir}", "{checkpoint}"), "put that into --resume-with")
    assert_refused(run("--resume-with='a", "--", *SCRIPT), "No closing quotation")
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
        return command("check-resume", "--steps", 8, "--scratch", tmp_path, *flags, "--", *script)

    return run


def test_an_accepted_loss_is_known_and_excuses_no_other(resume, tmp_path):
    assert resume("forgets-momentum")[0] == 1
    assert command("accept", "lost-state")[0] == 0
    status, said = resume("forgets-momentum")
    assert (status, "NOTHING NEW, but 1 known bug lost data" in said) == (0, True), said
    assert "since a known finding ended the runs" in said
    assert json.loads((tmp_path / "shardproof-report/report.json").read_text())["known_losses"] == 1
    assert resume("forgets-momentum", "--strict")[0] == 1
    assert resume("forgets-momentum", "--ledger", "shipped")[0] == 1
    status, said = resume("forgets-momentum", "--kill")
    assert (status, "before those for --kill" in said) == (2, True), said
    status, said = resume("forgets-momentum forgets-position")
    assert (status, re.findall(r"\n  value '.*/(\w+)'", said)) == (1, ["position"]), said
    assert command("check-resume", "--scratch", tmp_path, "--", *SCRIPT, "forgets-momentum")[0] == 1


@pytest.mark.parametrize(
    ("habits", "finding", "other"),
    [
        ("cannot-resume", "cannot-resume", "ignores"),
        ("ignores", "checkpoint-ignored", "forgets-momentum"),
    ],
)
def test_a_finding_of_no_part_can_be_accepted_too(resume, habits, finding, other):
    assert resume(habits)[0] == 1
    assert command("accept", finding)[0] == 0
    assert (resume(habits)[0], resume(other)[0]) == (0, 1)
