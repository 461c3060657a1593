"""Open MPI's command line, and where it listens."""

import ipaddress
from pathlib import Path

import psutil
import pytest

from shardproof._processes.mpi import Mpi
from support import assert_refused, make_case, wait_until

pytestmark = pytest.mark.processes


@pytest.mark.parametrize(
    ("version", "is_given"),
    [("(OpenRTE) 3.1.6", True), ("(Open MPI) 4.1.4", True), ("(Open MPI) 5.0.7", False)],
)
def test_only_a_version_that_accepts_loopback_alone_is_given_it(version, is_given):
    command = Mpi(("mpirun",), f"mpirun {version}").command(2, Path("job"), {})
    assert ("oob_tcp_if_include" in command) == is_given


def test_the_users_own_binding_is_not_given_twice():
    mpi = Mpi(("mpirun", "--bind-to", "core"), "mpirun (Open MPI) 5.0.7")
    assert mpi.command(2, Path("job"), {}).count("--bind-to") == 1


def test_a_job_on_one_host_listens_on_loopback_alone(toy):
    note = toy.folder / "note"
    flags = [toy.write(make_case()), "--launcher", "mpirun --bind-to none"]
    driver = toy.start("replay", *flags, TOY_FAULT="waits", TOY_NOTE=str(note))
    wait_until(note.exists, "a rank is restoring")
    processes = toy.processes()
    sockets = [each for process in processes for each in process.net_connections("tcp")]
    hosts = [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]
    ranks = [x.environ() for x in processes if "OMPI_COMM_WORLD_RANK" in x.environ()]
    driver.terminate()
    toy.finish(driver)
    assert {ipaddress.ip_address(x.removeprefix("::ffff:")).is_loopback for x in hosts} == {True}
    assert {"loopback" in each["LD_PRELOAD"] for each in ranks} == {False}


@pytest.mark.parametrize(
    ("compiler", "cause"),
    [("none", "needs a C compiler"), ("false", "cannot compile"), ("true", "no usable library")],
)
def test_mpirun_does_not_start_unless_it_can_be_kept_on_loopback(toy, compiler, cause):
    result = toy.replay(make_case(), CC=compiler)
    assert_refused(result, cause)
    assert "mpirun would listen on every address" in result.stderr
