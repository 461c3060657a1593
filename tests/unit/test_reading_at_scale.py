"""Large checkpoints, many files, and files that change: what is read stays right and bounded."""

import json
import os
import resource
import subprocess
import sys
import zlib

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardproof._files import checksums
from shardproof._files.files import Workspace
from shardproof._files.formats.bundle_index import CRC32C
from shardproof._files.matchup import Matchup
from shardproof._files.regions import Region
from shardproof._files.stores import StorePath
from shardproof._state import buckets, row_marks
from shardproof._state.compare import compare
from shardproof._state.state import KeyedRows, Part, State
from written import command, examples, new_folder, save_safetensors, save_table

ROWS = np.arange(64, dtype="f4").reshape(16, 4)


def run_within(limit, most, *arguments):
    def set_limit():
        resource.setrlimit(limit, (most, most))
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])  # Each thread has its stack.

    command = [sys.executable, "-m", "shardproof", *arguments]
    return subprocess.run(
        command, preexec_fn=set_limit, capture_output=True, text=True, timeout=300
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda path: os.truncate(path, 100),
        lambda path: path.unlink(),
        lambda path: os.utime(path, (1, 1)),
        lambda path: save_safetensors(path.with_name("new"), {"w": ROWS}).replace(path),
    ],
    ids=["cut", "removed", "written", "replaced"],
)
def test_a_file_that_changes_while_it_is_read(tmp_path, monkeypatch, change):
    first, second = (save_safetensors(tmp_path / f"{x}.safetensors", {"w": ROWS}) for x in "ab")
    screen = Matchup.screen
    monkeypatch.setattr(Matchup, "screen", lambda *given: (change(second), screen(*given))[1])
    status, said = command("diff", first, second)
    assert (status, said.count("\n"), f"{second} changed while it was read" in said) == (2, 1, True)


@pytest.mark.processes
def test_open_files_are_bounded(tmp_path):
    for number in range(150):
        with h5py.File(tmp_path / f"part{number}.h5", "w") as file:
            file.create_dataset("packed", data=ROWS, compression="gzip")
    done = run_within(resource.RLIMIT_NOFILE, 48, "diff", tmp_path, tmp_path)
    assert (done.returncode, "150 weights and values are equal" in done.stdout) == (0, True), done


@pytest.mark.processes
def test_address_space_is_bounded(tmp_path):
    size = 600 << 20  # Two of these exceed the limit.
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    (tmp_path / "w.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(tmp_path / "w.safetensors", 8 + len(header) + size)
    save_table(tmp_path, "user", range(1024), ROWS[:0])
    os.truncate(next(tmp_path.glob("*-values")), size)
    done = run_within(resource.RLIMIT_AS, 1 << 30, "diff", tmp_path, tmp_path)
    assert done.returncode == 0, done


def test_deep_groups_are_refused(tmp_path):
    with h5py.File(tmp_path / "deep.h5", "w") as file:
        group = file
        for _ in range(1500):
            group = group.create_group("g")
    status, said = command("inspect", tmp_path / "deep.h5")
    assert (status, "nested more than 100 deep" in said) == (2, True)


@pytest.mark.long
def test_a_file_on_which_the_hdf5_library_spins(tmp_path):
    with h5py.File(path := tmp_path / "state.h5", "w") as file:
        file.attrs["note"] = "a"
    # The heap of strings now has a free object of no size, past which the library never gets.
    start, mark, rest = path.read_bytes().partition(b"GCOL")
    path.write_bytes(start + mark + rest[:12] + bytes(64) + rest[76:])
    status, said = command("inspect", path)
    assert (status, "is malformed" in said) == (2, True), said


def test_a_library_that_crashes_takes_only_its_own_process(tmp_path):
    (tmp_path / "file").write_bytes(b"12345")
    region = Region(StorePath.of(tmp_path / "file"), 1, 3)
    with Workspace() as workspace:
        with pytest.raises(ValueError, match="crashes"):
            workspace.guarded.call(read_or_abort, region, True)
        assert workspace.guarded.call(read_or_abort, region, False) == b"234"


def read_or_abort(source, aborts):
    return os.abort() if aborts else source.opened().read()


def test_a_name_cannot_pass_for_a_line(tmp_path):
    name = "x\nWEIGHTS EQUAL"
    for side in 0, 1:
        save_safetensors(tmp_path / str(side) / f"{name}.safetensors", {"w": ROWS + side})
        (tmp_path / str(side) / f"{name}.log").touch()
    (tmp_path / f"{name}.pkl").write_bytes(b"?")
    commands = [("diff", tmp_path / "0", tmp_path / "1"), ("inspect", tmp_path / "0")]
    for arguments in *commands, ("inspect", tmp_path / f"{name}.pkl"):
        said = command(*arguments)[1]
        assert ("x\\nWEIGHTS" in said, "\nWEIGHTS EQUAL" in said) == (True, False), said


def test_output_is_bounded(ask, tmp_path):
    for side in 0, 1:
        weights = {f"w{x}": ROWS + side * (x % 2) for x in range(1000)}
        path = save_safetensors(tmp_path / f"{side}.safetensors", weights)
    status, said, result = ask("diff", tmp_path / "0.safetensors", path)
    assert (status, "480 more DIFFER" in said, "500 weights and values are" in said) == (
        1,
        True,
        True,
    )
    assert sum(each["differs"] for each in result["compared"]) == 500
    assert max(len(said.splitlines()), len(ask("inspect", path)[1].splitlines())) < 250


@examples(40)
@given(
    st.lists(st.tuples(st.integers(0, 300), st.integers(0, 300)), max_size=6),
    st.sampled_from([checksums.CRC32, CRC32C]),
    st.booleans(),
)
def test_a_checksum_is_right_whatever_was_read_before(reads, crc, is_damaged):
    content = zlib.compress(bytes(range(256)) * 3, 0)
    with new_folder() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(checksums, "_SMALL_GAP", 50)
        (folder / "file").write_bytes(
            content[:400] + bytes([content[400] ^ is_damaged]) + content[401:]
        )
        region = Region(StorePath.of(folder / "file"), 7, 600)
        checksum = checksums.Checksum("it", region, crc, crc.extend(0, content[7:607]))
        for offset, size in reads:
            checksum.region.part(offset, size).read()
        assert bool(checksums.failures([checksum], lambda _: None)) == is_damaged


@examples(25)
@given(st.sets(st.integers(0, 599), max_size=300), st.sampled_from([1, 3, 8]), st.integers(0, 3))
def test_a_table_that_is_compared_by_marks(changed, dim, lost):
    rows, order = np.ones([600, dim], "f2"), np.random.default_rng(0).permutation(600)[lost:]
    other = np.where(np.isin(np.arange(600), list(changed))[:, None], -rows, rows)
    with new_folder() as folder, pytest.MonkeyPatch.context() as patch:
        for name, keys, own in ("a", range(600), rows), ("b", order, other[order]):
            (folder / name).mkdir()
            save_table(folder / name, "user", keys, own)
        patch.setattr(row_marks, "LARGEST_HELD", 0)
        patch.setattr(buckets, "BUCKET_KEYS", 100)
        patch.setattr(buckets, "MOST_HELD_BYTES", 1000)
        said = command("diff", folder / "a", folder / "b", "--json", "--dtype", "float16")[1]
    (compared,) = json.loads(said)["compared"]
    count = len(changed.intersection(order))
    assert (compared["changed"]["count"], compared["only_first"]["count"]) == (count, lost)
    assert compared["changed_values"] == min(count, 256) * dim
    assert {each["key"] for each in compared["examples"]} <= changed


def test_marks_serve_keys_that_are_pythons_strings(monkeypatch):
    monkeypatch.setattr(KeyedRows, "is_in_files", True)
    monkeypatch.setattr(row_marks, "LARGEST_HELD", 0)
    monkeypatch.setattr(buckets, "BUCKET_KEYS", 1)
    first, second = (
        State({Part.of_table("user"): KeyedRows.of_ranks("uint8", keys, [rows])})
        for keys, rows in [(["a", "b", "c"], b"123"), (["c", "b", "d"], b"3x4")]
    )
    (result,) = compare(first, second)
    tallies = result.changed, result.only_first, result.only_second
    assert (result.equal, [list(each.keys) for each in tallies]) == (1, [["b"], ["a"], ["d"]])
