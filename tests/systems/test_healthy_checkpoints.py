"""`inspect` passes what the suites write, if it restores exactly."""

import os

import pytest

from shardproof._cases.strategies.drawing import draw_case
from shardproof._cases.strategies.space import Space
from shardproof._check.restores import restore_differences
from shardproof._cli import main
from shardproof._config.settings import make_settings
from shardproof._play.history import Called, PlayHistory
from shardproof._play.player import Player
from shardproof._search.testbed import open_testbed
from shardproof.strategies import round_trips

CASES = int(os.environ.get("SHARDPROOF_HEALTHY_CASES", 20))


@pytest.mark.extended
@pytest.mark.parametrize(
    ("system", "environment"),
    [
        *((system, "tfra-0.8") for system in ("tfra-horovod", "tfra")),
        *(("torch", "torch-2.13"), ("torchrec", "torchrec-1.8"), ("orbax", "orbax-0.12")),
    ],
)
def test_inspect_raises_no_false_alarm(tmp_path, system, environment):
    inspected = 0
    is_tfra = environment.startswith("tfra")
    flags = {"env": environment, "out": str(tmp_path), "option": ["files=disk"] * is_tfra}
    with open_testbed(make_settings({"system": system, **flags})) as testbed:
        for seed in map(str, range(CASES)):
            case = draw_case(
                round_trips(), Space(system, testbed.capabilities, "round-trip", 3), seed
            )
            history = PlayHistory()
            Player(case, testbed.capabilities, tmp_path / seed, history).play(
                testbed.launchers, False
            )
            (play,) = history.plays
            has_files = not is_tfra or any((tmp_path / seed).rglob("*-keys"))
            # With its slots built late, a restore can lack them and still be exact.
            is_judged = play.restores and play.restores[0].setting.slots == "before"
            if has_files and is_judged and not (play.failures or restore_differences(play)):
                (restore,) = [x for x in play.of(Called) if x.method == "restore"]
                path = tmp_path / seed / restore.arguments[0]["checkpoint"]
                if case.model.options["save_path"] == "files":  # The adapter chose their folder.
                    path = f"{path}.tables"
                # The files do not say that the model has a partitioner, so its user has to.
                told = ["--partition=none"] * (case.model.options.get("partitioner") == "own")
                assert main(["inspect", str(path), *told]) == 0, case.model
                inspected += 1
    assert inspected
