"""`check-resume` on a TFRA job that `horovodrun` starts."""

from pathlib import Path

import pytest

from launchers import JOBS, ONLY_LOOPBACK, assert_holds_on_two_ranks, assert_only_rank_1_loses
from support import ON_LOOPBACK, Shell

pytestmark = pytest.mark.extended


def check_under_horovodrun(folder, *habits):
    shell = Shell(folder, RESULTS=str(folder / "results"), **ON_LOOPBACK)
    python = Path(shell.run("env", "path", "tfra-0.8").stdout.strip())
    shell.command[:0] = ONLY_LOOPBACK
    horovodrun = [python.with_name("horovodrun"), "--disable-cache", "-np", "{ranks}"]
    job = [python, JOBS / "tensorflow_job.py", "{dir}", "tfra", *habits]
    return shell.run("check-resume", "--ranks", 2, "--scratch", "scratch", "--", *horovodrun, *job)


def test_a_sound_job_holds(tmp_path):
    assert_holds_on_two_ranks(check_under_horovodrun(tmp_path))


def test_rows_that_only_rank_1_loses_are_found(tmp_path):
    assert_only_rank_1_loses(check_under_horovodrun(tmp_path, "forgets-rows"), "tables")
