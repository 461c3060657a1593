"""shardproof inside someone else's pytest session, or under someone else's launcher."""

import sys

import pytest

from shardproof._processes.outer import outer_rank
from support import make_case

PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]
BESIDE = """
import shardproof
test_checkpoints = shardproof.suites({settings})
def test_other(): pass
"""
SRUN_PTY = {"PMI_RANK": "0", "PMI_SIZE": "1", "PMI_FD": "9", "SLURM_NTASKS": "1"}


@pytest.mark.parametrize(("selection", "status"), [("other", 0), ("other or chain", 2)])
def test_under_mpirun_only_shardproofs_test_is_affected(shell, selection, status):
    (shell.folder / "test_job.py").write_text(BESIDE.format(settings=""))
    shell.command = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2", *PYTEST]
    result = shell.run("-k", selection)
    assert (result.status, "1 passed" in result.stdout) == (status, True), result
    assert ("Run it without mpirun" in result.stdout) == bool(status)
    assert not result.out.exists()


@pytest.mark.parametrize(
    ("settings", "cause"), [("sed=1", "unknown setting"), ("launcher='nope'", "nope was not found")]
)
def test_a_run_that_cannot_start_fails_its_own_tests_alone(shell, settings, cause):
    (shell.folder / "test_job.py").write_text(BESIDE.format(settings=settings))
    shell.command = PYTEST
    result = shell.run()
    assert (result.status, cause in result.stdout, "1 passed" in result.stdout) == (2, True, True)


def test_a_mark_that_would_drop_its_test_is_an_error(shell):
    marks = ["'round-trp', None, None", "'chain', None, None", "'scale'", "'Scale'"]
    tests = [f"@pytest.mark.shardproof_suite({x})\ndef test_{n}(): 1" for n, x in enumerate(marks)]
    (shell.folder / "test_job.py").write_text("\n".join(["import pytest", *tests, "def test(): 1"]))
    shell.command = PYTEST
    result = shell.run()
    assert (result.status, "1 passed" in result.stdout) == (2, True), result
    for cause in "unknown suite 'round-trp'; choose from round-trip", "takes a name", "already":
        assert cause in result.stdout


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        (SRUN_PTY, None),
        ({"PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "1"}, None),
        ({"PMI_RANK": "0", "PMI_SIZE": "4", "SLURM_PTY_PORT": "1"}, None),
        ({"PMI_RANK": "0", "PMI_SIZE": "4"}, "0"),
        ({"PMIX_RANK": "0"}, "0"),
        ({**SRUN_PTY, "OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "1"}, "0"),
    ],
)
def test_an_interactive_shell_is_no_mpi_job(monkeypatch, variables, rank):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert outer_rank() == rank


@pytest.mark.processes
def test_ranks_start_from_slurms_interactive_shell(toy):
    allocation = {"SLURM_JOBID": "7", "SLURM_JOB_ID": "7", "SLURM_NODELIST": "localhost"}
    result = toy.replay(make_case(), **SRUN_PTY, **allocation)
    assert result.status == 0, result
