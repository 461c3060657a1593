"""The real Redis and MinIO, as a case starts and ends them."""

import socket
from contextlib import closing
from pathlib import PurePosixPath

import psutil
import pytest

from shardproof._cases.steps import Move
from shardproof._core.registry import all_systems
from shardproof._play.history import PlayHistory
from shardproof._play.servers import CaseServers
from shardproof._processes.servers import obstacle_to_serving

pytestmark = pytest.mark.processes

TFRA = all_systems()["tfra"].capabilities
REDIS, S3 = TFRA.servers


def ask_redis(variables, command, password=True):
    with socket.create_connection(("127.0.0.1", int(variables["SHARDPROOF_REDIS_PORT"]))) as line:
        login = f"AUTH {variables['SHARDPROOF_REDIS_PASSWORD']}\r\n" * password
        line.sendall(f"{login}{command}\r\nQUIT\r\n".encode())
        return line.makefile().read().splitlines()[password]


@pytest.mark.parametrize(
    ("state", "is_same_process", "answer"),
    [("kept", True, ":1"), ("restarted", False, ":1"), ("emptied", False, ":0")],
)
def test_what_a_later_job_finds_in_redis(tmp_path, state, is_same_process, answer):
    options = {"store": "redis", "server_state": state}
    with closing(CaseServers(TFRA, options, tmp_path / "new", PlayHistory())) as servers:
        ask_redis(servers.before_a_job(), "SET row 1")
        first = servers_running()
        later = servers.before_a_job()
        assert (ask_redis(later, "DBSIZE"), servers_running() == first) == (answer, is_same_process)
        assert "NOAUTH" in ask_redis(later, "DBSIZE", password=False)
    assert not servers_running()


@pytest.mark.parametrize("options", [{"store": "redis"}, {"files": "s3"}])
def test_a_server_listens_on_loopback_only(tmp_path, monkeypatch, options):
    monkeypatch.setenv("MINIO_CONSOLE_ADDRESS", ":0")
    with closing(CaseServers(TFRA, options, tmp_path, PlayHistory())) as servers:
        servers.before_a_job()
        (process,) = servers_running()
        assert {each.laddr.ip for each in process.net_connections()} <= {"127.0.0.1", "::1"}
        assert "MINIO_CONSOLE_ADDRESS" not in process.environ()


def test_what_is_done_to_the_mirror_is_done_to_the_objects(tmp_path):
    with closing(CaseServers(TFRA, {"files": "s3"}, tmp_path, PlayHistory())) as servers:
        servers.before_a_job()
        one, other = (servers.disk(tmp_path / name, None) for name in "ab")
        one.inside("run/模型").mkdir(parents=True)
        for name in "kept", "lost":
            one.inside(f"run/模型/{name}").write_bytes(b"rows")
        one.publish()
        assert len(other.note_save(PurePosixPath("first"))) == 2
        one.inside("run/模型/lost").unlink()
        one.inside("run/模型/kept").write_bytes(b"cut")
        one.move(Move(folder="run", to="old run"))
        assert other.sizes() == {PurePosixPath("old run/模型/kept"): 3}


def test_what_is_missing_is_named_with_its_remedy(monkeypatch):
    assert obstacle_to_serving(S3, [{"tensorflow-io": "1"}], spans_hosts=False) is None
    assert "lacks tensorflow-io" in obstacle_to_serving(S3, [{}], spans_hosts=False)
    assert "other hosts" in obstacle_to_serving(REDIS, [{}], spans_hosts=True)
    monkeypatch.setenv("PATH", "")
    assert "install it with: conda install" in obstacle_to_serving(REDIS, [{}], spans_hosts=False)


def servers_running():
    children = psutil.Process().children()
    return [each for each in children if each.name() in (REDIS.program, S3.program)]
