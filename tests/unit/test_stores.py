"""`inspect` and `diff` of URLs, on a real MinIO."""

import re
import shutil
import socket
import socketserver
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import fsspec
import numpy as np
import pytest
import s3fs

from shardproof._core.registry import all_systems
from shardproof._files.matchup import Matchup
from shardproof._processes.servers import RunningServer
from written import command, save_safetensors

pytestmark = pytest.mark.processes
FIXTURES = Path(__file__).parents[2] / "fixtures" / "checkpoints"
ROWS = np.random.default_rng(0).random([3000, 1000], "f4")


class Relay(socketserver.ThreadingTCPServer):
    """Stands before MinIO. It counts what comes back, and can hang up in the middle of that."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.received, self.drops = port, 0, 0
        self.requests = []

    def finish_request(self, client, _):
        def forward():
            with suppress(OSError):
                while request := client.recv(1 << 16):
                    self.requests.append(request.partition(b"\r\n")[0])
                    server.sendall(request)
                server.shutdown(socket.SHUT_WR)

        with socket.create_connection(("127.0.0.1", self.port)) as server, suppress(OSError):
            threading.Thread(target=forward, daemon=True).start()
            sent = 0
            while answer := server.recv(1 << 16):
                self.received, sent = self.received + len(answer), sent + len(answer)
                if self.drops and sent > 1 << 20:
                    self.drops -= 1
                    return
                client.sendall(answer)


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    server = RunningServer(
        all_systems()["tfra"].capabilities.servers[1], tmp_path_factory.mktemp("minio")
    )
    server.start(empty=True)
    try:
        yield server
    finally:
        server.kill()


@pytest.fixture
def relay(minio, monkeypatch):
    with Relay(minio.port) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.02], daemon=True).start()
        endpoint = f"http://127.0.0.1:{relay.server_address[1]}"
        for name, value in (minio.variables | {"AWS_ENDPOINT_URL": endpoint}).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        s3fs.S3FileSystem.clear_instance_cache()
        yield relay
        relay.shutdown()


@pytest.fixture
def upload(minio, relay, request):
    def upload(folder, name=""):
        url = f"s3://checkpoints/{id(request)}/{name or folder.name}"
        bucket = s3fs.S3FileSystem(endpoint_url=minio.variables["S3_ENDPOINT"])
        files = (each for each in folder.rglob("*") if each.is_file())
        bucket.pipe({f"{url}/{x.relative_to(folder)}": x.read_bytes() for x in files})
        return url

    return upload


def test_every_format_reads_the_same_from_a_bucket(ask, upload):
    for folder in sorted(FIXTURES.iterdir()):
        status, _, there = ask("diff", folder, upload(folder))
        assert there["compared"] or there["unlisted"]["equal"]
        assert (status, there["compared"]) == (
            (here := ask("diff", folder, folder))[0],
            here[2]["compared"],
        )
    url = upload(FIXTURES / "0.8-2-ranks")
    assert [command("inspect", f"{url}/{way}")[0] for way in ("", "ckpt-1", "no")] == [0, 0, 2]


def test_more_than_one_page_of_objects(upload, tmp_path):
    for number in range(1010):
        (tmp_path / f"part{number}.dat").write_bytes(number.to_bytes(2, "little"))
    url = upload(tmp_path)
    assert "1,010 weights and values are equal" in command("diff", tmp_path, url)[1]
    (tmp_path / "part999.dat").write_bytes(b"\0\0")  # It is listed last.
    assert command("diff", tmp_path, url)[1].count("DIFFERS") == 1


def test_each_byte_is_fetched_once_and_none_is_written(upload, relay, tmp_path, monkeypatch):
    np.savez(tmp_path / "weights.npz", w=ROWS, v=ROWS[:100])
    url = upload(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "no such folder"))
    for arguments in ("diff", tmp_path, url), ("inspect", f"{url}/weights.npz"):
        relay.received = 0
        assert command(*arguments)[0] == 0
        assert 1 < relay.received / (ROWS.nbytes + ROWS[:100].nbytes) < 1.05
    relay.received = 0
    save_safetensors(tmp_path / "other" / "model.safetensors", {"w": ROWS, "v": ROWS[:100]})
    assert command("diff", tmp_path / "other", upload(tmp_path / "other"), "--only", "v")[0] == 0
    assert relay.received < 2 * ROWS[:100].nbytes


def test_a_dropped_connection(upload, relay, tmp_path, monkeypatch):
    save_safetensors(tmp_path / "model.safetensors", {"w": ROWS})
    url, relay.drops = upload(tmp_path), 2
    assert (command("diff", tmp_path, url)[0], relay.drops) == (0, 0)
    relay.drops = 10**6
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    status, said = command("diff", tmp_path, url)
    assert (status, f"cannot read {url}/model.safetensors" in said) == (2, True), said


def test_a_refused_request(upload, monkeypatch):
    url = upload(FIXTURES / "torch")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-password")
    status, said = command("inspect", url)
    assert (status, said.count("\n"), f"cannot read {url}" in said) == (2, 1, True), said
    assert "not-the-password" not in said


def test_an_object_that_is_replaced_while_it_is_read(upload, tmp_path, monkeypatch):
    save_safetensors(tmp_path / "model.safetensors", {"w": ROWS[:9]})
    url, screen = upload(tmp_path), Matchup.screen

    def replace_it(*given):
        upload(
            save_safetensors(tmp_path / "new" / "model.safetensors", {"w": ROWS[1:10]}).parent,
            tmp_path.name,
        )
        return screen(*given)

    monkeypatch.setattr(Matchup, "screen", replace_it)
    assert "changed while it was read" in command("diff", tmp_path, url)[1]


def test_a_url_in_a_checkpoint_is_not_followed(relay, tmp_path):
    folder = shutil.copytree(FIXTURES / "0.8-2-ranks", tmp_path / "copy")
    (folder / "checkpoint").write_text('model_checkpoint_path: "s3://checkpoints/other/ckpt-1"')
    status, said = command("inspect", folder)
    assert (status, "would look there and not here" in said, relay.received) == (0, True, 0)


def test_nothing_beside_a_folder_is_asked_for(upload, relay):
    url = upload(FIXTURES / "0.8-2-ranks", "run")
    assert command("inspect", url)[0] == 0
    asked = [unquote(each.decode()) for each in relay.requests]
    assert asked
    assert [each for each in asked if not re.search(r"/run[/ &]", each)] == []


def test_other_kinds_of_url(tmp_path):
    folder = FIXTURES / "dcp"
    archive = shutil.make_archive(tmp_path / "saved", "zip", FIXTURES, "dcp")
    fsspec.filesystem("memory").put(str(folder), "/saved", recursive=True)
    for url in "memory://saved", f"zip://dcp::{archive}", folder.as_uri():
        assert command("diff", folder, url)[0] == 0, url
    status, said = command("inspect", "nonsense://me:secret@place/x")
    assert (status, "nonsense" in said, "secret" in said) == (2, True, False)
