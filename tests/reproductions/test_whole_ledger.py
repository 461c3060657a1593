"""The ledger is right about each release: it has the findings that are listed, and no others."""

import pytest

from shardproof._core.registry import all_environments, all_systems
from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._ledger.ledger import load_ledger
from support import Shell

LEDGER = load_ledger([LEDGER_FOLDER])
MAX_RANKS = 2
SHORT = ["--seed", 1, "--max-ranks", MAX_RANKS, "--budget", 0]


@pytest.mark.parametrize(
    ("system", "environment"),
    [(system.name, each.name) for system in all_systems().values() for each in system.environments],
)
def test_a_short_run_meets_just_the_findings_listed_for_its_release(tmp_path, system, environment):
    shell = Shell(tmp_path)
    python = shell.run("env", "path", environment).stdout.strip()
    result = shell.run("run", "--system", system, "--python", python, *SHORT)
    assert result.status == 0, result
    assert result.report["launch"] == "fork"
    has_slots = any(all_systems()[system].capabilities.optimizers.values())
    assert result.report["coverage"]["compared"]["slot rows" if has_slots else "rows"] > 0
    (release,) = result.report["releases"]
    assert release == all_environments()[environment].release
    expected = {
        entry.id: "known" if release in entry.releases else "fixed"
        for entry in LEDGER
        if system in entry.systems and entry.case.suite != "upgrade"
    }
    found = {finding["id"]: finding["status"] for finding in result.report["findings"]}
    for entry in LEDGER:
        if f"the case of {entry.id}" in result.report["not_applicable"]:
            is_listed = entry.case.system == system and release in entry.releases
            has_more_ranks = max(entry.case.rank_counts) > MAX_RANKS
            assert has_more_ranks or not is_listed, "the case of this system and release must run"
            if found.get(entry.id) != "known":  # A drawn case may meet it all the same.
                del expected[entry.id]
        elif entry.race and entry.id not in found:
            expected.pop(entry.id, None)
    assert found == expected
