"""Whatever a user's `restore` does under `verify`, the real checkpoint stays as it is."""

import mmap
import os
import shutil
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from shardproof._cli import verify
from shardproof._cli.checkpoint_copy import guarded_copy
from shardproof._core.errors import UsageError

SAVED = Path(__file__).parents[2] / "fixtures" / "checkpoints" / "0.8-2-ranks"
LARGE = bytes(range(256)) * 5000


@pytest.fixture
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture
def checkpoint(tmp_path):
    folder, outside = tmp_path / "säved", tmp_path / "outside"
    for each in folder / "step-2", outside:
        each.mkdir(parents=True)
        (each / "weights").write_bytes(LARGE)
    (folder / "hard").hardlink_to(outside / "weights")
    links = {
        "latest": "step-2",
        "absolute": folder / "step-2" / "weights",
        "file": "../outside/weights",
        "folder": outside,
        "step-2/back": "..",
        "around": "..",
        "loop": "loop",
        "broken": outside / "new",
    }
    for name, target in links.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    return folder


def state_of(folder):
    paths = [Path(at, x) for at, folders, files in os.walk(folder) for x in folders + files]
    return {
        x: (x.lstat().st_mode, x.lstat().st_ctime_ns, os.path.isfile(x) and x.read_bytes())
        for x in paths
    }


def spoil(path):
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[0] ^= 1
        file.write(b"written")
    path.chmod(0o600)
    os.truncate(path, 3)


def test_nothing_that_is_done_in_the_copy_reaches_the_original(checkpoint, scratch):
    before = state_of(checkpoint.parent)
    names = ["hard", "file", "absolute", "folder/weights", "latest/back/step-2/weights"]
    with guarded_copy(checkpoint, scratch, 0) as copy:
        assert [(copy / name).read_bytes() == LARGE for name in names] == [True] * len(names)
        assert os.readlink(copy / "latest") == "step-2"
        assert (copy / "step-2").stat().st_mtime_ns == (checkpoint / "step-2").stat().st_mtime_ns
        assert [x for x in state_of(copy) if not x.resolve().is_relative_to(copy)] == []
        for name in names:
            spoil(copy / name)
        for name in "broken", "folder/added":
            (copy / name).write_text("new")
        (copy / "folder" / "weights").rename(copy / "moved")
        shutil.rmtree(copy)
    assert state_of(checkpoint.parent) == before


def test_a_file_is_copied_with_the_files_beside_it_but_not_the_folders(checkpoint, scratch):
    with guarded_copy(checkpoint / "absolute", scratch, 0) as copy:
        assert {x.name for x in copy.parent.iterdir()} == {"absolute", "file", "hard"}
        spoil(copy)
        (checkpoint / "someone-elses").touch()


def test_the_scratch_folder_and_a_log_may_lie_in_the_checkpoint(checkpoint):
    (scratch := checkpoint / "scratch").mkdir()
    with guarded_copy(checkpoint, scratch, 0) as copy:
        assert not (copy / "scratch").exists()
        (checkpoint / "train.log").touch()


def test_tensorflows_state_file_leads_into_the_copy(checkpoint, scratch):
    def state_file(folder):
        escaped = str(folder).replace("ä", r"\303\244")
        paths = [f"{escaped}/step-2/ckpt-2", "ckpt-1", "/another/place/ckpt-0"]
        earlier = "".join(f'all_model_checkpoint_paths: "{each}"\n' for each in paths)
        return f'model_checkpoint_path: "{paths[0]}"\n{earlier}'

    (checkpoint / "checkpoint").write_text(state_file(checkpoint))
    with guarded_copy(checkpoint, scratch, 0) as copy:
        assert (copy / "checkpoint").read_text() == state_file(copy)


@pytest.mark.parametrize(
    ("name", "deed"),
    [("step-2/weights", spoil), ("hard", Path.unlink), ("step-2/new", Path.touch)],
)
def test_a_change_by_another_way_is_named(checkpoint, scratch, name, deed):
    with (
        pytest.raises(UsageError, match=f"real checkpoint changed .*{name}"),
        guarded_copy(checkpoint, scratch, 0),
    ):
        deed(checkpoint / name)


def test_too_little_room_is_refused_before_any_copying(checkpoint, scratch):
    with (
        pytest.raises(UsageError, match=r"no room .* --scratch"),
        guarded_copy(checkpoint, scratch, shutil.disk_usage(scratch).total),
    ):
        pass


def test_verify_gives_the_job_a_copy(tmp_path, scratch, monkeypatch):
    def call(method, checkpoint=None, **_):
        if checkpoint:
            spoil(Path(checkpoint, "large"))
        return [[]]

    saved = shutil.copytree(SAVED, tmp_path / "saved")
    (saved / "large").write_bytes(LARGE)
    job = nullcontext(SimpleNamespace(size=1, call=call))
    monkeypatch.setattr(verify, "limits_of", lambda *_: None)
    monkeypatch.setattr(
        verify, "open_launcher", lambda *_: SimpleNamespace(job=lambda *_, **k: job)
    )
    system = SimpleNamespace(capabilities=SimpleNamespace(most_ranks=1))
    verify.verify(
        saved, 1, SimpleNamespace(system=system, scratch=scratch, environments=[0], fork=0)
    )
    assert (saved / "large").read_bytes() == LARGE
