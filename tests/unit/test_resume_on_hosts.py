"""`check-resume` on two hosts that share a folder, under the real mpirun."""

import shlex

import pytest

from hosts import on_two_hosts
from launchers import (
    RANKS_JOB,
    assert_holds_on_two_ranks,
    assert_only_rank_1_loses,
    assert_ran_on_two_hosts,
)
from support import Shell

pytestmark = pytest.mark.processes


def check_on_two_hosts(shell, flags=(), habits=(), **variables):
    _, launcher, *scratch = on_two_hosts(shell)
    mpirun = [*shlex.split(launcher), "--allow-run-as-root", "--bind-to", "none", "-n", "{ranks}"]
    command = [*mpirun, *flags, *RANKS_JOB, *habits]
    return shell.run("check-resume", "--ranks", 2, *scratch, "--", *command, **variables)


def test_a_sound_job_holds_though_no_variable_is_exported(tmp_path):
    assert_holds_on_two_ranks(check_on_two_hosts(Shell(tmp_path), habits=["endless"]))
    assert_ran_on_two_hosts(tmp_path)


def test_a_loss_on_the_second_host_is_found(tmp_path):
    result = check_on_two_hosts(Shell(tmp_path), habits=["forgets-momentum"])
    assert_only_rank_1_loses(result, "momentum")


@pytest.mark.parametrize("flag", ["PYTHONPATH", "PYTHONPATH={}"])
def test_the_users_own_python_path_still_reaches_each_host(tmp_path, flag):
    (own := tmp_path / "own").mkdir()
    (own / "users_own.py").touch()
    shell = Shell(tmp_path, PYTHONPATH="" if "=" in flag else str(own))
    assert_holds_on_two_ranks(check_on_two_hosts(shell, ["-x", flag.format(own)], ["imports"]))
    assert_ran_on_two_hosts(tmp_path)


def test_a_folder_that_is_not_shared_is_undecided(tmp_path):
    own_disk = f"mount -t tmpfs none {tmp_path / 'shared'}"
    result = check_on_two_hosts(Shell(tmp_path), ON_SECOND_HOST=own_disk)
    assert (result.status, result.report["findings"]) == (2, []), result
    assert "a folder that every host has" in result.stdout, result
