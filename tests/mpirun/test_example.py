"""examples/mpirun under the real mpirun, in the pinned environment of TFRA 0.8."""

import shutil
import subprocess
from importlib.metadata import distribution
from pathlib import Path

import pytest
from uv import find_uv_bin

import shardproof
from shardproof._core.registry import all_environments
from shardproof._processes.environments import interpreter
from shardproof._processes.mpi import STANDALONE_VARIABLES
from support import Shell

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def python():
    return interpreter(all_environments()["tfra-0.8"])


@pytest.fixture(scope="module")
def packages(tmp_path_factory, python):
    """shardproof and its requirements, in a folder of their own. The pinned one must not change."""
    folder = tmp_path_factory.mktemp("packages")
    install = [find_uv_bin(), "pip", "install", "--quiet", "--python", python, "--target", folder]
    subprocess.run([*install, "--compile", "-r", ROOT / "requirements/mpirun.lock"], check=True)
    (folder / "shardproof").symlink_to(Path(shardproof.__file__).parent)
    installed = distribution("shardproof")
    metadata = installed.locate_file(
        next(x for x in installed.files if x.name == "METADATA")
    ).parent
    (folder / metadata.name).symlink_to(metadata)
    return folder


@pytest.fixture
def mpirun(tmp_path, python, packages):
    shutil.copytree(ROOT / "examples" / "mpirun", tmp_path, dirs_exist_ok=True)

    def run(ranks, *arguments, fault=None):
        command = ["mpirun", "-n", str(ranks), python, "-m", "pytest", "--hypothesis-seed=1"]
        variables = {"PYTHONPATH": str(packages), "TF_USE_LEGACY_KERAS": "1"}
        if fault:
            variables |= {"PYTHONPATH": f"{packages}:{ROOT}/tests/faults", "PLANTED_FAULT": fault}
        return Shell(tmp_path, command, **variables, **STANDALONE_VARIABLES).run(*arguments)

    return run


@pytest.mark.extended
def test_the_example_holds_from_2_ranks_to_3(mpirun):
    for ranks, phase in (2, "save"), (3, "restore"):
        result = mpirun(ranks, f"--shardproof-phase={phase}", "-k", "resharding")
        assert (result.status, "10 examples were" in result.stdout) == (0, True), result


def test_the_rollback_holds(mpirun):
    result = mpirun(2, "-k", "not resharding")
    assert (result.status, result.stdout.count("1 passed")) == (0, 1), result


@pytest.mark.extended
@pytest.mark.parametrize("ranks", [2, 3])
def test_the_example_holds_in_one_job(mpirun, ranks):
    result = mpirun(ranks)
    assert (result.status, result.stdout.count("2 passed")) == (0, 1), result


def test_a_planted_fault_is_caught_and_shrunk(mpirun):
    result = mpirun(2, "-k", "not resharding", fault="tfra.flipped_bit")
    assert result.status == 1, result
    for words in "table 'user': 1 of 1 rows changed", "key -1", "on rank 1", "ids=[-1]":
        assert words in result.stdout
