"""The record of a real process's file operations, and the crash states that follow from it."""

import json
import os
import platform
import sys

import pytest

from crash_records import RecordedCommand, contents_of
from shardproof._resume.crashes.recorder import Unrecordable
from shardproof._resume.crashes.states import CrashState, even_sample, tree_of
from written import command

pytestmark = pytest.mark.processes
# `bare` makes a system call that passes libc's function by.
PRELUDE = f"""
import ctypes, mmap, os, sys
os.chdir(sys.argv[1])
libc, HERE = ctypes.CDLL(None), ctypes.c_long(-100)
OPENAT, WRITE, RENAMEAT = {(56, 64, 38) if platform.machine() == "aarch64" else (257, 1, 264)}
bare = libc.syscall
def put(path, content, flags=0, sync=False):
    file = os.open(path, os.O_CREAT | os.O_WRONLY | os.O_TRUNC | flags)
    os.write(file, content)
    sync and os.fsync(file)
    os.close(file)
def sync(path):
    os.fsync(os.open(path, os.O_RDONLY))
"""


def python(tmp_path, source):
    return RecordedCommand(tmp_path, sys.executable, "-c", PRELUDE + source, "{dir}")


def test_a_kill_leaves_each_prefix_and_half_of_each_write(tmp_path):
    recorded = python(tmp_path, "put('a', b'1234'); put('a', b'xy'); os.rename('a', 'b')")
    sizes = [b"", b"12", b"1234", b"", b"x", b"xy"]
    assert recorded.after_a_kill() == [{}, *({"a": each} for each in sizes), {"b": b"xy"}]


def test_the_shells_own_tools(tmp_path):
    script = (
        'cd "$0"; mkdir -p d/e; printf abcd >d/e/f; cp -r d copy; mv copy done; ln -s done latest; '
        "ln done/e/f twin; printf ef >>twin; rm -r d"
    )
    recorded = RecordedCommand(tmp_path, "sh", "-c", script, "{dir}")
    states = recorded.after_a_kill()
    assert states[-1] == contents_of(recorded.run.folder)
    assert (states[-1]["done/e/f"], states[-1]["latest"]) == (b"abcdef", "done")
    assert b"abc" in {each.get("copy/e/f") for each in states}
    assert "rename of copy to done" in recorded.words


@pytest.mark.parametrize(
    ("source", "last"),
    [
        ("put('a', b'1234'); os.pwrite(os.open('a', os.O_RDWR), b'xy', 1)", {"a": b"1xy4"}),
        ("put('a', b'1234'); os.truncate('a', 6)", {"a": b"1234\0\0"}),
        (
            "put('a', b'1234'); m = mmap.mmap(os.open('a', os.O_RDWR), 0); m[:2] = b'xy'; "
            "os.rename('a', 'b')",
            {"b": b"xy34"},
        ),
        (
            "put('a', b'1'); put('b', b'2'); libc.renameat2(HERE, b'a', HERE, b'b', 2)",
            {"a": b"2", "b": b"1"},
        ),
        (
            "put('a', b'12'); put('b', b'3'); bare(RENAMEAT, HERE, b'b', HERE, b'a'); "
            "os.write(bare(OPENAT, HERE, b'c', os.O_CREAT | os.O_WRONLY, 0o600), b'45')",
            {"a": b"3", "c": b"45"},
        ),
        ("put('a', b'1'); os.rename('a', '../away'); put(b'\\xff', b'2')", {"\udcff": b"2"}),
    ],
)
def test_the_record_gives_the_folder(tmp_path, source, last):
    assert python(tmp_path, source).after_a_kill()[-1] == last


def test_what_is_moved_in_appears_whole(tmp_path):
    source = "os.mkdir('../d'); put('../d/a', b'1234'); os.rename('../d', 'd')"
    states = python(tmp_path, source).after_a_kill()
    assert ([each for each in states if each], states[0]) == ([{"d": None, "d/a": b"1234"}], {})


@pytest.mark.parametrize(
    "source",
    [
        "bare(WRITE, bare(OPENAT, HERE, b'a', os.O_CREAT | os.O_WRONLY, 0o600), b'12', 2)",
        "put('a', b'1'); put('b', b'2'); bare(RENAMEAT, HERE, b'a', HERE, b'c'); "
        "bare(RENAMEAT, HERE, b'b', HERE, b'd')",
    ],
)
def test_changes_in_an_unknown_order_are_refused(tmp_path, source):
    with pytest.raises(Unrecordable, match="not seen"):
        python(tmp_path, source)


@pytest.mark.parametrize(
    ("source", "contents"),
    [
        ("put('t', b'new', sync=True); os.rename('t', 'a'); sync('.')", set()),
        ("put('t', b'new', os.O_DSYNC); os.rename('t', 'a'); sync('.')", set()),
        ("put('../t', b'new', sync=True); os.rename('../t', 'a'); sync('.')", set()),
        ("put('t', b'new'); os.rename('t', 'a'); os.sync()", set()),
        ("m = mmap.mmap(os.open('a', os.O_RDWR), 0); m[:] = b'new'; m.flush()", set()),
        ("put('t', b'new', sync=True); os.rename('t', 'a')", {b"old", b"new"}),
        ("put('t', b'new'); os.rename('t', 'a'); sync('.')", {b"", b"\0\0\0"}),
        ("put('../t', b'new'); os.rename('../t', 'a'); sync('.')", {b"", b"\0\0\0"}),
        ("put('a', b'new')", {b"old", b"", b"\0\0\0"}),
    ],
)
def test_a_power_cut_loses_just_what_was_not_synced(tmp_path, source, contents):
    recorded = python(tmp_path, f"put('a', b'old', sync=True); sync('.'); {source}")
    assert {each["a"] for each in recorded.after_a_power_cut_at_the_end()} == contents


def test_a_rebuilt_folder_has_its_files_in_the_order_of_time(tmp_path):
    recorded = python(tmp_path, "for name in '9', '10', '2': put(f'step-{name}', b'1')")
    state = CrashState(len(recorded.operations))
    tree_of(recorded.archive, recorded.operations, state).build(folder := tmp_path / "again")
    for time_of in os.path.getmtime, os.path.getctime:
        assert [x.name for x in sorted(folder.iterdir(), key=time_of)] == [
            "step-9",
            "step-10",
            "step-2",
        ]


def test_rebuild_refuses_what_it_cannot_do_safely(tmp_path):
    recorded, target = python(tmp_path, "put(b'a\\xff', b'12')"), tmp_path / "out"
    recorded.archive.add_state(recorded.operations, CrashState(1, cut=1))
    recorded.archive.write_index()
    record = recorded.archive.folder

    def refusal(*words):
        status, said = command("rebuild", *words)
        assert status == 2, said
        return said

    assert command("rebuild", record, 1, target)[0] == 0
    assert "not an empty folder" in refusal(record, 1, target)
    assert contents_of(target) == {"a\udcff": b"1"}
    assert "states 1 to 1" in refusal(record, 2, tmp_path / "other")
    assert "cannot read the record" in refusal(tmp_path, 1, tmp_path / "other")
    (record / "data").write_bytes(b"")
    assert "cut short" in refusal(record, 1, tmp_path / "other")
    index = json.loads((record / "record.json").read_text())
    (record / "record.json").write_text(json.dumps(index).replace('[0, "a', '[0, "../a'))
    assert "not the name of a file" in refusal(record, 1, tmp_path / "third")


def test_a_sample_is_even_and_each_seed_shifts_it():
    samples = [even_sample(range(100), 4, seed) for seed in range(100)]
    assert samples[0] == [0, 25, 50, 75]
    assert {item for each in samples for item in each} == set(range(100))
