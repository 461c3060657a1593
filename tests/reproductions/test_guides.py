"""A search that keeps to a system's guide finds nothing, even with an empty ledger."""

import os
from pathlib import Path

import pytest

from reproductions.advice import SHIPPED
from support import Shell

HERE = Path(__file__).parent
SUITES = ("round_trip", "resume", "chain_of_jobs", "history", "save_is_harmless")


@pytest.mark.parametrize("system", SHIPPED, ids=lambda system: system.name)
def test_a_search_that_follows_the_guide(tmp_path, system):
    (tmp_path / "empty").mkdir()
    newest = max(system.environments, key=lambda each: each.release)
    flags = ["--system", system.name, "--env", newest.name, "--ledger", "empty"]
    flags += ["--seed", os.environ.get("SHARDPROOF_SEED", 1), "--budget", 120, "--shrink-budget", 0]
    flags += [f"--suite={HERE / 'guided_suites.py'}:{name}" for name in SUITES]
    result = Shell(tmp_path, PYTHONPATH=str(HERE.parent)).run("run", *flags)
    assert result.status == 0, result
