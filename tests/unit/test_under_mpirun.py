"""Tests with the marker `shardproof_mpi`, under the real mpirun."""

import pickle
import sys
import textwrap
from xml.etree import ElementTree

import numpy as np
import pytest

from shardproof._core.errors import UsageError
from shardproof._processes.mpi import STANDALONE_VARIABLES
from shardproof._pytest_plugin.mpirun.phases import StoredTest
from shardproof.testing import Snapshot, assert_same_state

HEAD = """
import ctypes, os, time
from pathlib import Path
import pytest
from hypothesis import assume, given, note, settings, strategies as st
from shardproof.testing import slow

pytestmark = pytest.mark.shardproof_mpi(hang_limit=60)
"""
MIXED = """
@slow
@given(number=st.integers())
def test_same_examples(world, number):
    note("a note")
    assume(world.rank == 0 or number % 3)
    assert world.gather((world.rank, number)) == [(0, number), (1, number), (2, number)]
    assert not list(world.folder.iterdir())
    world.barrier()
    (world.folder / str(world.rank)).touch()
    world.barrier()
    assert len(list(world.folder.iterdir())) == world.size

class TestInAClass:
    @settings(slow, max_examples=100)
    @given(number=st.integers(0, 1000))
    def test_shrinks(self, world, number):
        assert world.rank != 2 or number < 17, "too large for rank 2"
        world.barrier()

@pytest.fixture
def broken(world):
    assert world.rank != 1, "no fixture on rank 1"

def test_set_up(broken):
    pass

def test_skip(world):
    if world.rank == 1:
        pytest.skip("rank 1 would rather not")

def test_lonely_barrier(world):
    if world.rank == 0:
        world.barrier()

@pytest.mark.shardproof_mpi(min_ranks=4)
def test_too_few(world):
    assert False

@given(st.data())
def test_unsendable(world, data):
    pass
"""
UNMARKED = """
import os
def test_unmarked():
    assert os.environ["OMPI_COMM_WORLD_RANK"] != "1", "wrong on rank 1 alone"
"""
PHASES = """
@slow
@given(number=st.integers())
def test_phases(world, number):
    if world.saves:
        (world.folder / f"part-{world.rank}").write_text(str(number))
        world.expected = [number] * world.size
        world.barrier()
    if world.restores:
        parts = sorted(world.folder.iterdir())[: int(os.environ.get("READS", 9))]
        assert [int(each.read_text()) for each in parts] == world.expected

def test_other(world):
    pass
"""


@pytest.fixture
def mpirun(shell):
    (shell.folder / "scratch").mkdir()

    def run(ranks, tests, *arguments, **variables):
        (shell.folder / "test_job.py").write_text(HEAD + textwrap.dedent(tests))
        launcher = ["mpirun", "-n", str(ranks)] if ranks else []
        shell.command = [*launcher, sys.executable, "-m", "pytest", "--junitxml=junit.xml"]
        flags = ["--shardproof-scratch=scratch", "--hypothesis-seed=1", "-ra", *arguments]
        result = shell.run(*flags, **STANDALONE_VARIABLES, **variables)
        assert not list((shell.folder / "scratch").iterdir()), result
        return result

    return run


def junit(shell):
    cases = ElementTree.parse(shell.folder / "junit.xml").iter("testcase")
    return {
        x.get("name"): " ".join(f"{y.tag} {y.get('message')} {y.text}" for y in x) for x in cases
    }


def test_ranks_pass_fail_shrink_and_skip_together(mpirun, shell):
    (shell.folder / "test_unmarked.py").write_text(UNMARKED)
    result = mpirun(3, MIXED)
    assert (result.status, result.stdout.count("test session starts")) == (1, 1), result
    outcomes = junit(shell)
    assert outcomes.pop("test_same_examples") == ""
    wanted = {
        "test_shrinks": ["failure", "rank 2 failed", "too large for rank 2", "number=17"],
        "test_set_up": ["error", "rank 1 failed", "no fixture on rank 1"],
        "test_skip": ["skipped", "rank 1 would rather not"],
        "test_lonely_barrier": ["failure", "rank 1 ended the example without this gather"],
        "test_too_few": ["skipped", "mpirun -np 4"],
        "test_unsendable": ["failure", "do not use st.data()"],
        "test_unmarked": ["error", "rank 1 failed", "wrong on rank 1 alone"],
    }
    assert outcomes.keys() == wanted.keys()
    for name, words in wanted.items():
        assert [each for each in words if each not in outcomes[name]] == [], outcomes[name]


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_test_that_needs_more_ranks_is_skipped_and_no_error(mpirun, ranks):
    tests = """
    needs_three = pytest.mark.shardproof_mpi(min_ranks=3)

    @pytest.fixture
    def costly(): assert False

    @needs_three
    def test_with_world(world, costly): assert False
    def test_between(world): world.barrier()
    @needs_three
    def test_without_world(): assert False
    def test_last(world, caplog): world.barrier()
    """
    result = mpirun(ranks, tests, "--color=no")
    assert (result.status, " 2 passed, 2 skipped in " in result.stdout) == (0, True), result


def test_all_ranks_stop_at_the_first_failure(mpirun, shell):
    tests = """
    def test_first(world): assert world.rank == 0
    def test_second(world): Path("reached").touch()
    """
    result = mpirun(2, tests, "-x")
    assert (result.status, (shell.folder / "reached").exists()) == (1, False), result


@pytest.mark.parametrize(
    ("ranks", "deed", "words"),
    [
        ([1], "ctypes.string_at(0)", ["rank 1 crashed", "Segmentation fault", "in misbehave"]),
        ([0, 1], "ctypes.string_at(0)", ["crashed", "Segmentation fault", "in misbehave"]),
        ([1], "os._exit(0)", ["rank 1 crashed or exited"]),
        ([0], "ctypes.PyDLL(None).sleep(600)", ["rank 0 hung for 2 s", "in misbehave"]),
        ([0, 1], "1 / 0 if rank else time.sleep(600)", ["rank 1 failed", "ZeroDivisionError"]),
    ],
)
def test_a_rank_that_cannot_go_on_ends_the_job(mpirun, shell, ranks, deed, words):
    tests = f"""
    def misbehave(rank):
        {deed}

    @pytest.mark.shardproof_mpi(hang_limit={2 if "hung" in words[0] else 60})
    @given(number=st.just(4242))
    def test_trouble(world, number):
        if world.rank in {ranks}:
            misbehave(world.rank)
    """
    result = mpirun(2, tests)
    assert result.status, result
    for text in result.stdout, junit(shell)["test_trouble"]:
        assert [each for each in [*words, "number=4242"] if each not in text] == [], result


def test_ranks_that_collect_other_tests_are_refused(mpirun):
    tests = "@pytest.mark.parametrize('pid', [os.getpid()])\ndef test(world, pid): pass"
    result = mpirun(2, tests)
    assert (result.status, "did not collect the same tests" in result.stdout) == (2, True), result


def test_phases_carry_examples_to_a_job_of_another_size(mpirun, shell):
    result = mpirun(0, PHASES, "--shardproof-phase=restore")
    assert (result.status, "must first pass with" in result.stdout) == (1, True), result
    assert mpirun(2, PHASES, "--shardproof-phase=save").status == 0
    result = mpirun(3, PHASES, "--shardproof-phase=restore")
    assert (result.status, "10 examples were restored" in result.stdout) == (0, True), result
    assert "skipped" in junit(shell)["test_other"]
    assert mpirun(0, PHASES, "--shardproof-phase=restore", READS="1").status == 1
    assert mpirun(0, PHASES, "--shardproof-phase=restore", "-k", "other").status == 2
    blind = PHASES.replace("== world.expected", "!= None")
    assert "never read world.expected" in mpirun(0, blind, "--shardproof-phase=restore").stdout


@pytest.fixture
def stored(tmp_path):
    test = StoredTest(tmp_path, "test_job.py::test[a/b]")
    test.begin(ranks=2)
    return test


def test_stored_examples_come_back_bit_for_bit(stored):
    rows = np.array([[-0.0, np.nan]], "float32")
    table = {
        "table": "user",
        "slot": None,
        "dtype": "float32",
        "keys": [-5],
        "rows": rows.tobytes(),
    }
    state = Snapshot.gather([{"tables": [table], "replicas": []}])
    drawn = {"rows": rows, "names": np.array(["é"]), "one": np.int8(3), "more": ({1}, b"x", 2**70)}
    stored.store(1, drawn, state)
    again, expected = stored.load(1)
    assert repr(again) == repr(drawn)
    assert again["rows"].tobytes() == rows.tobytes()
    assert_same_state(state, expected)


def test_a_stored_example_cannot_name_code(stored, tmp_path):
    with pytest.raises(UsageError, match="cannot store a PosixPath"):
        stored.store(1, {"path": tmp_path}, None)
    stored.folder_of(1).with_suffix(".pickle").write_bytes(pickle.dumps(({}, print)))
    with pytest.raises(UsageError, match="runs no code"):
        stored.load(1)


def test_the_save_phase_deletes_only_its_own_folder(stored):
    (stored.folder_of(1).parent / "shardproof-phase.json").unlink()
    with pytest.raises(UsageError, match="did not make it"):
        stored.begin(ranks=2)
