"""The digest, the roles that files show, and `shardproof fingerprint` on files alone."""

import argparse
import collections
import json
import pickle
import random
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardproof._files.files import Workspace
from shardproof._files.reading import CheckpointReader
from shardproof._live.job import whole_array
from shardproof._live.python_values import PythonValues
from shardproof._state.arrays import DenseArray, Piece
from shardproof._state.digest import digest_of_array, digest_of_rows
from shardproof._state.state import HeldShard, KeyedRows
from written import command, examples

FIXTURES = Path(__file__).parents[2] / "fixtures" / "checkpoints"


@examples(100)
@given(
    st.sampled_from(["u1", "f2", "f4", "i8", "c16"]),
    st.lists(st.integers(1, 5), min_size=1, max_size=3),
    st.randoms(),
)
def test_a_digest_ignores_how_an_array_is_cut_and_sees_any_other_change(dtype, shape, chance):
    values = np.frombuffer(chance.randbytes(np.prod(shape) * np.dtype(dtype).itemsize), dtype)
    whole = whole_array(values.reshape(shape))
    cells, axis = whole.pieces[0].read(()), chance.randrange(len(shape))
    at = chance.randint(0, shape[axis])
    start = tuple(at * (each == axis) for each in range(len(shape)))
    first, second = (Piece.of(each, "") for each in np.split(cells, [at], axis))
    cut = DenseArray.in_pieces("w", whole.dtype, whole.shape, [replace(second, start=start), first])
    assert digest_of_array(cut) == digest_of_array(whole)

    order = chance.sample(range(shape[0]), shape[0])
    rows = HeldShard.of(0, order, cells[order].tobytes())
    assert digest_of_rows(KeyedRows(whole.dtype, [rows])) == digest_of_array(whole)

    flipped = bytearray(values.tobytes())
    flipped[chance.randrange(len(flipped))] ^= 1 << chance.randrange(8)
    for other in np.frombuffer(flipped, dtype), np.roll(values, 1), values.reshape(shape).T.ravel():
        is_same = digest_of_array(whole_array(other.reshape(shape))) == digest_of_array(whole)
        assert is_same == (other.tobytes() == values.tobytes())


def parts_in(tmp_path, state, protocol=2):
    (tmp_path / "state.pkl").write_bytes(pickle.dumps(state, protocol))
    with Workspace() as workspace:
        return CheckpointReader(workspace).read(tmp_path / "state.pkl").state.parts


def test_roles_come_from_a_frameworks_structures_and_not_from_names(tmp_path):
    ones = np.ones(2)
    state = {
        "generator": {"fc": {"weight": ones}},
        "optimizer": {"momentum": ones, "state": {"of": {"mind": ones}}},
        "scheduler": {"last_epoch": 3},
        "a": {"state": {0: {"step": 1, "m": ones}}, "param_groups": [{"lr": 0.5}]},
        "b": {"last_epoch": 3, "_step_count": 4},
        "c": {"growth_factor": 2.0, "_growth_tracker": 0},
        "d": np.zeros(5056, "u1"),
        "e": random.Random(1).getstate(),
        "f": np.random.RandomState(1).get_state(),
        "g": np.random.default_rng(1).bit_generator.state,
        "h": {"state": {"fc.weight": {"sum": ones}}},
    }
    roles = collections.defaultdict(set)
    for part in parts_in(tmp_path, state):
        roles[part.name.split(".")[0]].add(part.role)
    assert roles == {
        **{name: {"weight"} for name in ("generator", "optimizer")},
        "scheduler": {"value"},
        "a": {"counter", "dense-slot", "hyperparameter"},
        "b": {"scheduler"},
        "c": {"scaler"},
        **{name: {"random-state"} for name in "defg"},
        "h": {"dense-slot"},
    }


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_live_value_has_the_names_and_texts_that_its_pickle_has(tmp_path, protocol):
    cycle = []
    cycle.append(cycle)
    state = {
        "sets": [{2, 1}, frozenset({("b", 1), ("a", 2)})],
        "bytes": [b"", b"\xff"],
        "queue": collections.deque([np.float32(1), np.arange(2)], maxlen=3),
        "counts": collections.Counter("aab"),
        "object": argparse.Namespace(inner={3: None}, function=len),
        "cycle": cycle,
    }
    leaves = PythonValues(lambda _: False, lambda _: False).leaves("", state)
    stored = {part.name: x.value for part, x in parts_in(tmp_path, state, protocol).items()}
    texts = {name: value if isinstance(value, str) else None for name, value in stored.items()}
    assert {leaf.name: leaf.text for leaf in leaves} == texts


def line_of(checkpoint):
    status, said = command("fingerprint", checkpoint)
    assert status == 0, said
    return said.splitlines()[-1]


@pytest.mark.parametrize(
    ("one", "other"), [("0.8-2-ranks", "0.8-3-ranks"), ("safetensors", "whole-safetensors")]
)
def test_files_have_one_fingerprint_however_they_are_sharded(one, other):
    assert line_of(FIXTURES / one) == line_of(FIXTURES / other)
    status, said = command("fingerprint", FIXTURES / other, "--expect", line_of(FIXTURES / one))
    assert (status, "FINGERPRINT MATCHES" in said) == (0, True), said


def test_each_part_that_differs_is_missing_or_is_extra_is_named(tmp_path):
    np.savez(tmp_path / "saved.npz", same=np.ones(2), changed=np.ones(2), lost=np.ones(2))
    line = line_of(tmp_path / "saved.npz")
    np.savez(tmp_path / "saved.npz", same=np.ones(2), changed=np.array([1, -1.0]), new=np.ones(2))
    status, said = command("fingerprint", tmp_path / "saved.npz", "--expect", line)
    named = [each.split(":")[:2] for each in said.splitlines() if each.startswith("  ")]
    assert status == 1
    assert named == [
        ["  weight changed", " DIFFERS"],
        ["  weight lost", " MISSING"],
        ["  weight new", " EXTRA"],
    ]


def of_a_job(tmp_path, **arrays):
    np.savez(tmp_path / "job.npz", **arrays)
    fields = json.loads(line_of(tmp_path / "job.npz"))
    where = {x: {"group": x[7], "endings": [x[7:], f"tied.{x[7:]}"]} for x in fields["parts"]}
    return json.dumps(fields | {"source": "job", "where": where})


@pytest.mark.parametrize(
    ("saved", "status"),
    [
        ({"run.m1": 1, "run.m2": 2, "o1": 3, "unlisted": 4}, 0),
        ({"average.m1": 0, "average.m2": 0, "run.m1": 1, "run.m2": 2, "o1": 3}, 0),
        ({"m1": 2, "m2": 1, "o1": 3}, 1),
        ({"m1": 1, "elsewhere.m2": 2, "o1": 3}, 2),
        ({"m1": 1, "elsewhere.m2": 5, "o1": 3}, 1),
        ({"m1": 1, "m2": 2, "tied.m2": 2, "o1": 3}, 0),
        ({"m1": 1, "m2": 2, "tied.m2": 5, "o1": 3}, 1),
        ({"m1": 1, "m2": 2}, 1),
        ({"m1": 1, "m2": 2, "renamed": 3}, 2),
    ],
)
def test_a_jobs_parts_are_found_group_by_group(tmp_path, saved, status):
    line = of_a_job(tmp_path, m1=np.full(2, 1), m2=np.full(2, 2), o1=np.full(2, 3))
    np.savez(tmp_path / "saved.npz", **{name: np.full(2, x) for name, x in saved.items()})
    assert command("fingerprint", tmp_path / "saved.npz", "--expect", line)[0] == status


def test_a_missing_shard_is_a_problem_even_without_a_line(tmp_path):
    copy = shutil.copytree(FIXTURES / "0.8-3-ranks", tmp_path / "copy")
    for path in copy.glob("*/*rank1*"):
        path.unlink()
    status, said = command("fingerprint", copy)
    assert (status, "missing the shard" in said) == (1, True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_line_may_lie_in_a_file_as_an_editor_saves_it(tmp_path, encoding):
    line = line_of(FIXTURES / "dcp")
    (tmp_path / "line").write_bytes(f"\r\n{line}\r\n\r\n".encode(encoding))
    assert command("fingerprint", FIXTURES / "dcp", "--expect", tmp_path / "line")[0] == 0


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "no fingerprint, nor a file"),
        ("absent.json", "no fingerprint, nor a file"),
        ('{"format": 3, "parts": {"weight w', "cut short"),
        ('{"format": 3, "parts": {}}', "not a fingerprint"),
        ('{"format": 3, "parts": {"a": "1"}, "where": {"a": {"paths": [3]}}}', "not a fingerprint"),
        ('{"format": 2, "parts": {"a": "1"}}', "let the job print a new one"),
        ('{"format": 4}', "later shardproof"),
    ],
)
def test_a_bad_line_is_refused(line, words):
    status, said = command("fingerprint", FIXTURES / "dcp", "--expect", line)
    assert (status, words in said) == (2, True), said
