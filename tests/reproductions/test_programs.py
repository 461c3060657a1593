"""Each entry that has no case has a script, which shows its bug unless it takes the workaround.

Those of accelerate and Lightning are run by tests/frameworks/test_trainer_entries.py.
"""

import pytest

from reproductions.standalone import shows_its_bug
from shardproof._core.registry import all_environments
from shardproof._processes.environments import interpreter

DROPOUT = "tf-keras-dropout-state-is-not-saved"


@pytest.mark.parametrize("flags", [[], ["--workaround"]], ids=["as it is", "workaround"])
@pytest.mark.parametrize(
    ("name", "environment", "launcher"),
    [
        ("tfra-loss-in-name-scatters-shards", "tfra-0.8", ["mpirun", "-n", "2"]),
        ("tfra-resumed-model-saves-no-slots", "tfra-0.8", []),
        ("tfra-session-checkpoint-skips-tables", "tfra-0.8", []),
        (DROPOUT, "tf-2.22", []),
        ("tf-keras-archive-drops-legacy-optimizer", "tf-2.22", []),
    ],
)
def test_only_the_workaround_avoids_the_bug(tmp_path, name, environment, launcher, flags):
    command = [*launcher, interpreter(all_environments()[environment])]
    assert shows_its_bug(tmp_path, command, name, *flags) == (not flags)


def test_save_weights_leaves_out_even_the_generator_of_a_dropout(tmp_path):
    command = [interpreter(all_environments()["tf-2.22"])]
    assert shows_its_bug(tmp_path, command, DROPOUT, "--workaround", "--weights-only")
