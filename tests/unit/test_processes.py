"""Ranks and drivers that go wrong. The shell also checks that no process is left."""

import os
import shutil
import signal
import sys
import time
from xml.etree import ElementTree

import pytest

from support import assert_refused, make_case, wait_until

pytestmark = pytest.mark.processes

CASE = make_case(ranks=[1, 2])


@pytest.mark.parametrize(
    ("fault", "kind", "problem"),
    [
        ("raises", "crash", "rank 1 failed: ValueError"),
        ("segfaults", "crash", "rank 1 failed: Segmentation fault"),
        ("hangs", "hang", "no answer in 3 s from ranks [1]"),
    ],
)
def test_a_failing_rank_is_a_finding_with_its_own_stack(toy, fault, kind, problem):
    limit = ["--hang-limit", 3] if fault == "hangs" else []
    result = toy.replay(CASE, "--launch", "fork", *limit, TOY_FAULT=fault)
    (finding,) = result.findings()
    assert (result.status, finding["kind"]) == (1, kind)
    assert problem in finding["title"]
    assert "in misbehave" in result.stdout
    assert "\x1b" not in result.stdout + result.stderr
    assert "in misbehave" in ElementTree.parse(result.out / "junit.xml").find(".//failure").text


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("greedy", "past the cap of 300 MB"),
        ("killed", "rank 1 was killed"),
        ("disk-full", "No space"),
    ],
)
def test_a_failure_of_the_machine_is_not_blamed_on_the_system(toy, fault, reason):
    result = toy.replay(CASE, "--memory-cap", 300, TOY_FAULT=fault)
    assert (result.status, result.report["findings"]) == (2, [])
    assert reason in result.stdout


def test_a_rank_that_gets_no_processor_has_not_hung(toy):
    note = toy.folder / "note"
    flags = [toy.write(CASE), "--hang-limit", 2]
    driver = toy.start("replay", *flags, TOY_FAULT="stopped", TOY_NOTE=str(note))
    wait_until(lambda: note.exists() and note.read_text(), "the rank stops")
    time.sleep(4)
    os.kill(int(note.read_text()), signal.SIGCONT)
    assert toy.finish(driver).status == 0


@pytest.mark.parametrize("launch", ["fork", "plain"])
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_ended_driver_leaves_no_process(toy, launch, ending):
    note = toy.folder / "note"
    driver = toy.start("run", "--launch", launch, TOY_FAULT="waits", TOY_NOTE=str(note))
    wait_until(note.exists, "a rank is restoring")
    assert len(toy.processes()) >= 3
    driver.send_signal(ending)
    result = toy.finish(driver)
    if ending != signal.SIGKILL:
        assert (result.status, result.report["verdict"]) == (2, "undecided")
        assert "Traceback" not in result.stderr


def test_a_stack_that_cannot_fork_is_launched_plainly(toy):
    result = toy.replay(CASE, "--launch", "fork", TOY_FAULT="threads loses-when-forked")
    assert result.status == 0
    assert result.report["launch"].startswith("plain (importing the system starts threads")


def other_launcher(folder, body):
    script = folder / "mpiexec"
    script.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec echo Other MPI\n{body}\n')
    script.chmod(0o755)
    return script


def test_another_mpi_gets_none_of_open_mpis_flags(toy):
    mpirun = f"{shutil.which('mpirun')} --allow-run-as-root --oversubscribe"
    launcher = other_launcher(toy.folder, f'[ "$1" = -n ] && exec {mpirun} "$@"')
    result = toy.replay(CASE, "--launch", "fork", "--launcher", launcher)
    assert (result.status, result.report["versions"]["mpi"]) == (0, "Other MPI"), result
    assert result.report["launch"].startswith("plain")


def test_ranks_that_each_think_they_are_alone_do_not_pass(toy):
    body = 'n=$2; shift 2; for _ in $(seq $n); do "$@" & done; wait'
    result = toy.replay(CASE, "--launcher", other_launcher(toy.folder, body))
    assert result.status == 2
    assert "did not form one job" in result.stdout + result.stderr


def test_under_an_outer_mpirun_the_right_command_is_printed_once(shell):
    shell.command[:0] = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "3"]
    result = shell.run("run", "--python", sys.executable)
    assert_refused(result, f"shardproof run --python {sys.executable} --max-ranks 3")


def test_a_job_does_not_leave_its_temporary_files_to_the_next(toy):
    result = toy.replay(make_case(ranks=[1, 1]), "--launch", "fork", TOY_FAULT="litters")
    assert result.status == 0, result
