"""`check-resume` and `diff` with `srun`, on two nodes of a real Slurm."""

import os
import shlex
import signal
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from launchers import (
    RANKS_JOB,
    assert_holds_on_two_ranks,
    assert_only_rank_1_loses,
    assert_ran_on_two_hosts,
)
from slurm.cluster import Cluster
from support import Shell, assert_refused, wait_until
from written import save_safetensors

CHECK = ["check-resume", "--ranks", "2", "--scratch", "shared"]
SRUN = ["--", "srun", "-n", "{ranks}", *RANKS_JOB]
# The words that come before `shardproof`.
PLACES = {"login": [], "salloc": ["salloc", "-n", "2"]}


@pytest.fixture
def cluster(tmp_path_factory):
    unpacked = os.environ.get("SHARDPROOF_TEST_SLURM")
    assert unpacked, "run these tests with `tox run -e slurm`, which unpacks Slurm"
    with ExitStack() as cleanup:
        yield Cluster(Path(unpacked), tmp_path_factory.mktemp("slurm"), cleanup)


def shell_on(cluster, folder, *before):
    shell = Shell(folder, **cluster.variables)
    # If the tests themselves run under Slurm, these would lead to that cluster's job.
    for name in [x for x in shell.variables if x.startswith("SLURM_") and x != "SLURM_CONF"]:
        del shell.variables[name]
    shell.command[:0] = [*cluster.on_first_host(folder), *before]
    return shell


def run_in(place, cluster, folder, *arguments):
    if place == "sbatch":
        shell = shell_on(cluster, folder)
        line = shlex.join(map(str, [*Shell(folder).command, *arguments]))
        shell.command = [*cluster.on_first_host(folder), "sbatch", "--wait", "-n", "2"]
        result = shell.run("--output=batch.log", f"--wrap={line}")
        result.stdout = (folder / "batch.log").read_text()
    else:
        result = shell_on(cluster, folder, *PLACES[place]).run(*arguments)
    wait_until(lambda: not cluster.jobs(), "Slurm has no job left")
    return result


@pytest.mark.parametrize("place", ["login", "salloc", "sbatch"])
def test_a_sound_job_holds(cluster, tmp_path, place):
    assert_holds_on_two_ranks(run_in(place, cluster, tmp_path, *CHECK, *SRUN))
    assert_ran_on_two_hosts(tmp_path)


@pytest.mark.parametrize("place", ["login", "salloc", "sbatch"])
def test_a_loss_on_the_second_node_is_found(cluster, tmp_path, place):
    result = run_in(place, cluster, tmp_path, *CHECK, *SRUN, "forgets-momentum")
    assert_only_rank_1_loses(result, "momentum")


def test_a_job_with_no_rank_on_the_host_of_shardproof_is_watched(cluster, tmp_path):
    srun = ["srun", "--nodelist=second", "--overcommit", "-N", "1", "-n", "{ranks}"]
    assert_holds_on_two_ranks(run_in("login", cluster, tmp_path, *CHECK, "--", *srun, *RANKS_JOB))
    hosts = {x for each in tmp_path.glob("hosts-of-*") for x in each.read_text().split()}
    assert hosts == {"second"}


@pytest.mark.parametrize("mpi", ["none", "pmi2"])
def test_shardproof_refuses_to_be_started_by_srun(cluster, tmp_path, mpi):
    shell = shell_on(cluster, tmp_path, "srun", f"--mpi={mpi}", "-n", "2")
    # If it were not refused, its own srun would wait for the CPUs that the outer one holds.
    assert_refused(shell.run(*CHECK, "--hang-limit", 10, *SRUN), "shardproof starts its own ranks")


@pytest.fixture(params=["login", "allocation"])
def user(request, cluster, tmp_path):
    """The allocation outlasts shardproof, so its end cannot be what ends a step."""
    shell = shell_on(cluster, tmp_path)
    if request.param == "allocation":
        cluster.ask("salloc", "--no-shell", "-n", "2")
        (shell.variables["SLURM_JOB_ID"],) = cluster.jobs()
    return shell


def assert_nothing_is_left(cluster, user):
    own = [user.variables["SLURM_JOB_ID"]] if "SLURM_JOB_ID" in user.variables else []
    wait_until(lambda: not cluster.steps(), "Slurm has no step left")
    wait_until(lambda: cluster.jobs() == own, "Slurm has no job left but the user's own")


def test_a_job_that_is_stopped_leaves_no_step(cluster, user):
    assert_holds_on_two_ranks(user.run(*CHECK, *SRUN, "endless"))
    assert_nothing_is_left(cluster, user)


def test_a_job_that_hangs_leaves_no_step(cluster, user):
    result = user.run(*CHECK, "--hang-limit", 10, *SRUN, "hangs")
    assert (result.status, "--hang-limit" in result.stdout) == (2, True), result
    assert len(list(user.folder.glob("hanging-*"))) == 2
    assert_nothing_is_left(cluster, user)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_a_signal_to_shardproof_leaves_no_step(cluster, user, number):
    driver = user.start(*CHECK, *SRUN, "hangs")
    wait_until(lambda: len(list(user.folder.glob("hanging-*"))) == 2, "both ranks are in a step")
    assert len(cluster.steps()) == 1
    driver.send_signal(number)
    assert user.finish(driver).status not in (0, 1)
    assert_nothing_is_left(cluster, user)


def test_diff_on_both_nodes(cluster, tmp_path):
    rows = np.zeros([3000, 3000], "f4")
    save_safetensors(tmp_path / "a.safetensors", {"w": rows})
    rows[2900, 0] = 1
    save_safetensors(tmp_path / "b.safetensors", {"w": rows})
    flags = ["--launcher", "srun -N 2 -n 2", "--scratch", "shared"]
    result = run_in("login", cluster, tmp_path, "diff", "a.safetensors", "b.safetensors", *flags)
    assert (result.status, "1 changed, such as 2900" in result.stdout) == (1, True), result
    assert "2 ranks on 2 hosts" in result.stderr
