"""`check-resume` on examples/resume/tfra_horovod.py, under the real mpirun."""

from pathlib import Path

import pytest

from shardproof._core.registry import all_environments
from shardproof._processes.environments import interpreter
from shardproof._processes.mpi import STANDALONE_VARIABLES
from support import Shell

SCRIPT = Path(__file__).parents[2] / "examples" / "resume" / "tfra_horovod.py"


@pytest.mark.extended
def test_the_example_resumes_exactly(tmp_path):
    python = interpreter(all_environments()["tfra-0.8"])
    command = ["mpirun", "-n", "{ranks}", python, SCRIPT, "{dir}", "{steps}"]
    shell = Shell(tmp_path, **STANDALONE_VARIABLES)
    result = shell.run("check-resume", "--steps", 8, "--ranks", 2, "--", *command)
    assert result.status == 0, result
