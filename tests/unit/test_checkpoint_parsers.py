"""Whatever a file holds, a parser ends quickly with a verdict or a cause, and runs nothing."""

import io
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardproof._files.formats import bundle_index
from shardproof._state.arrays import Damaged, DenseArray, Piece
from shardproof._state.pickles import Object, unpickle
from written import command, examples, new_folder

FIXTURES = Path(__file__).parents[2] / "fixtures" / "checkpoints"
edits = st.lists(
    st.tuples(st.integers(0, 10**6), st.integers(0, 2), st.binary(max_size=3)),
    min_size=1,
    max_size=3,
)


def edited(content, edits):
    for place, removed, added in edits:
        at = place * 7919 % len(content)
        content = content[:at] + added + content[at + removed :] or b"."
    return content


def rezipped(archive, edits):
    """With right checksums, so that the edits reach the pickle's reader."""
    with (
        zipfile.ZipFile(io.BytesIO(archive)) as old,
        zipfile.ZipFile(out := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():
            content = old.read(name)
            new.writestr(name, edited(content, edits) if name.endswith(".pkl") else content)
    return out.getvalue()


def with_right_checksum(index, edits):
    """Changes bytes in the first block of TensorFlow's index, which holds the entries."""
    footer = io.BytesIO(index[-48:])
    end = bundle_index.varint(footer) - 4
    block = edited(index[:end], edits)[:end].ljust(end, b"\0")
    crc = bundle_index.CRC32C.extend(0, block)
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
    return block + masked.to_bytes(4, "little") + index[end + 4 :]


@pytest.mark.parametrize(
    ("fixture", "pattern", "change"),
    [
        ("dcp", ".metadata", edited),
        ("dcp", "*.distcp", edited),
        ("torch", "new.pt", edited),
        ("torch", "new.pt", rezipped),
        ("torch", "old.pt", edited),
        ("0.8-graph", "*.index", with_right_checksum),
        ("0.8-2-ranks", "checkpoint", edited),
        ("safetensors", "*.index.json", edited),
        ("safetensors", "*1-of*", edited),
    ],
)
@pytest.mark.long
@examples(25)
@given(edits=edits)
def test_an_edited_file_gives_no_traceback(fixture, pattern, change, edits):
    with new_folder() as folder:
        shutil.copytree(FIXTURES / fixture, folder, dirs_exist_ok=True)
        path = min(folder.glob(pattern))
        path.write_bytes(change(path.read_bytes(), edits))
        status, said = command("diff", FIXTURES / fixture, folder)
        assert status != 2 or "shardproof: " in said or "SKIPPED" in said


plain = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
trees = st.recursive(
    plain, lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(st.text(), x), max_leaves=12
)


@examples(40)
@given(trees, st.integers(0, 5))
def test_a_pickle_of_plain_data_reads_as_python_reads_it(tree, protocol):
    def rebuilt(node):
        if isinstance(node, Object):
            return {key: rebuilt(value) for key, value in node.pairs}
        return type(node)(map(rebuilt, node)) if isinstance(node, list | tuple) else node

    assert rebuilt(unpickle(io.BytesIO(pickle.dumps(tree, protocol)))) == tree


def test_a_pickle_runs_nothing(tmp_path):
    (tmp_path / "model.pt").write_bytes(f"cos\nmkdir\n(V{tmp_path}/made\ntR.".encode())
    (tmp_path / "other.pt").write_bytes(b"cthis\nx\n.")
    status, said = command("inspect", tmp_path)
    assert (status, "Zen" in said, (tmp_path / "made").exists()) == (2, False, False)
    assert "UNDECIDED: no weights were read" in said


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b")" + b"\x85" * 100_000 + b".", "nested more than 100"),
        (b"]" + b"2\x86" * 60 + b".", "unfolds to far more"),
        (b"\x8e" + (2**60).to_bytes(8, "little") + b".", "malformed"),
        (b"\x82\x01.", "EXT1"),
    ],
    ids=["deep", "doubling", "long", "extension"],
)
def test_a_pickle_past_the_limits(tmp_path, content, words):
    (tmp_path / "state.pkl").write_bytes(content)
    status, said = command("inspect", tmp_path)
    assert (status, words in said) == (2, True), said


@pytest.mark.parametrize(("offset", "bit"), [(9, 0x20), (38, 0x10)])
def test_a_flag_of_a_member_that_pytorch_heeds_and_python_does_not(tmp_path, offset, bit):
    content = bytearray((FIXTURES / "torch" / "new.pt").read_bytes())
    content[content.rindex(b"PK\1\2") + offset] ^= bit
    (tmp_path / "new.pt").write_bytes(content)
    assert "has a wrong flag" in command("inspect", tmp_path)[1]


def test_a_dcp_file_outside_the_folder_is_refused(tmp_path):
    metadata = shutil.copytree(FIXTURES / "dcp", tmp_path / "dcp") / ".metadata"
    metadata.write_bytes(metadata.read_bytes().replace(b"__0_0.distcp", b"../_0.distcp"))
    assert "points outside its folder" in command("inspect", metadata.parent)[1]


boxes = st.tuples(st.integers(0, 2), st.integers(0, 2), st.integers(1, 3), st.integers(1, 3))
tilings = st.sampled_from([[(0, 0, 3, 3)], [(0, 0, 1, 3), (1, 0, 2, 2), (1, 2, 2, 1)], []])


@examples(150)
@given(tilings, st.lists(boxes, max_size=3), st.booleans())
def test_pieces_must_cover_each_cell_once(tiling, others, drops_one):
    counts, whole, pieces = np.zeros([6, 6], int), np.arange(36, dtype="u1").reshape(6, 6), []
    for row, column, height, width in [*tiling[drops_one:], *others]:
        box = np.s_[row : row + height, column : column + width]
        counts[box] += 1
        pieces.append(Piece((row, column), (height, width), "", whole[box].__getitem__))
    if (counts[:3, :3] == 1).all() and counts.sum() == 9:
        weight = DenseArray.in_pieces("w", "uint8", (3, 3), pieces)
        assert weight.read(*weight.boxes()).tolist() == whole[:3, :3].tolist()
    else:
        with pytest.raises(Damaged, match="exactly once"):
            DenseArray.in_pieces("w", "uint8", (3, 3), pieces)


@examples(30)
@given(st.lists(st.integers(1, 5), max_size=4), st.sets(st.integers(0, 10**6), max_size=4))
def test_changes_are_counted_alike_however_an_array_is_cut_up(shape, places):
    first = np.zeros(shape, "f4")
    second = first.copy()
    second.flat[[place % first.size for place in places]] = 2
    with new_folder() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr("shardproof._state.arrays.CHUNK_BYTES", 12)
        np.save(folder / "a.npy", first)
        np.save(folder / "b.npy", second.copy(order="F"))
        (compared,) = json.loads(command("diff", *folder.iterdir(), "--json")[1])["compared"]
    rows = second.reshape(shape[0] if shape else 1, -1).any(axis=1)
    assert (compared["changed"]["count"], compared["equal"]) == (rows.sum(), (~rows).sum())
    assert compared["changed_values"] == np.count_nonzero(second)
