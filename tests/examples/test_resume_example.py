"""`check-resume` on the TFRA scripts in examples/resume, under the real mpirun."""

from pathlib import Path

import pytest

from shardproof._core.registry import all_environments
from shardproof._processes.environments import interpreter
from shardproof._processes.mpi import STANDALONE_VARIABLES
from support import Shell

EXAMPLES = Path(__file__).parents[2] / "examples" / "resume"


@pytest.mark.extended
@pytest.mark.parametrize(
    ("name", "flags", "status", "words"),
    [
        ("tfra_horovod.py", "", 0, "it has the same state as at the save on 2 ranks"),
        ("tfra_horovod.py", "--kills 30 --seed 0", 1, "safe_tfra_horovod.py"),
        ("safe_tfra_horovod.py", "--power-cut --kills 20 --seed 0", 0, "a power cut can leave"),
    ],
)
def test_an_example(tmp_path, name, flags, status, words):
    python = interpreter(all_environments()["tfra-0.8"])
    command = ["mpirun", "-n", "{ranks}", python, EXAMPLES / name, "{dir}", "{steps}"]
    shell = Shell(tmp_path, **STANDALONE_VARIABLES)
    result = shell.run("check-resume", "--steps", 8, "--ranks", 2, *flags.split(), "--", *command)
    assert (result.status, words in result.stdout) == (status, True), result
