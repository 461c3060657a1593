"""Ranks on two hosts, under the real mpirun."""

import json
import subprocess
import sys

import pytest

from hosts import on_two_hosts
from support import assert_refused, make_case, wait_until

pytestmark = pytest.mark.processes

CASE = make_case(ranks=[2, 2])
STRANGER = """
import socket, sys
stranger = socket.create_connection(("10.9.0.1", int(sys.argv[1])))
stranger.sendall(b"0" * 32)
print(stranger.recv(100))
"""


def inside(driver, *command):
    enter = ["nsenter", "--target", str(driver.pid), "--user", "--preserve-credentials", "--net"]
    return subprocess.check_output([*enter, *command], text=True, timeout=60)


@pytest.mark.parametrize(("fault", "status"), [("", 0), ("segfaults", 1)])
def test_a_verdict_is_reached_across_hosts(toy, fault, status):
    result = toy.replay(CASE, *on_two_hosts(toy), TOY_FAULT=fault)
    assert result.status == status, result
    assert ("rank 1 failed: Segmentation fault" in result.stdout) == bool(fault)


def test_a_folder_that_is_not_shared_is_undecided(toy):
    own_disk = f"mount -t tmpfs none {toy.folder / 'shared'}"
    result = toy.replay(CASE, *on_two_hosts(toy), ON_SECOND_HOST=own_disk)
    assert result.report["verdict"] == "undecided"
    assert "second cannot read" in result.stdout
    assert "shared by every host" in result.stdout


def test_a_lost_host_is_undecided(toy):
    note = toy.folder / "note"
    flags = [toy.write(CASE), *on_two_hosts(toy), "--hang-limit", 3, "--out", "shardproof-report"]
    driver = toy.start("replay", *flags, TOY_FAULT="waits", TOY_NOTE=str(note))
    wait_until(note.exists, "the second host is restoring")
    inside(driver, "ip", "link", "set", "first", "down")
    result = toy.finish(driver)
    assert (result.status, result.report["findings"]) == (2, []), result
    assert "the host 10.9.0.2 was lost" in result.stdout


def test_only_the_runs_own_ranks_are_admitted(toy):
    go = toy.folder / "go"
    late = f"until [ -e {go} ]; do sleep 0.1; done"
    driver = toy.start("replay", toy.write(CASE), *on_two_hosts(toy), ON_SECOND_HOST=late)
    wait_until(
        lambda: any(x.stat().st_size for x in toy.folder.rglob("contact.json")), "it listens"
    )
    (contact,) = toy.folder.rglob("contact.json")
    assert contact.parent.stat().st_mode & 0o077 == 0
    port = json.loads(contact.read_text())["port"]
    assert inside(driver, sys.executable, "-c", STRANGER, str(port)) == "b''\n"
    go.touch()
    assert toy.finish(driver).status == 0


def test_a_save_on_other_hosts_cannot_be_interrupted(store):
    result = store.run("run", "--suite", "interruption", "--launcher", "mpirun --hostfile none")
    assert_refused(result, "the launcher names other hosts")
