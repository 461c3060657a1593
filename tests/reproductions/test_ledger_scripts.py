"""Each ledger entry's standalone script shows its bug, and passes on releases that lack it."""

import re

import pytest

from shardproof._cases.support import unsupported
from shardproof._core.registry import all_environments, all_systems
from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._findings.ledger import load_ledger
from shardproof._jobs.environments import interpreter
from support import Shell

REPEATABLE = [entry for entry in load_ledger([LEDGER_FOLDER]) if not entry.race]


@pytest.mark.parametrize("entry", REPEATABLE, ids=lambda entry: entry.id)
def test_the_script_of_an_entry(tmp_path, entry):
    system = all_systems()[entry.case.system]
    upgrade = [all_environments()[name] for name in entry.case.environments or ()]
    broken = upgrade or [next(x for x in system.environments if x.release in entry.releases)]
    replay = Shell(tmp_path).replay(entry.case, "--launch", "fork", "--env", broken[0].name)
    (finding,) = [each for each in replay.findings("known") if each["id"] == entry.id]
    script = replay.out / "findings" / f"{entry.id}.py"

    def run_script(first, *others):
        return Shell(tmp_path, [interpreter(first), script]).run(*map(interpreter, others))

    result = run_script(*broken)
    assert (result.status, result.stdout[:5]) == (1, "BUG: "), result
    difference = finding["differences"][0]
    if error := re.match(r"\w+(?=: )", difference.get("error", "")):
        assert error[0] in result.stdout
    sound = [
        each
        for each in system.environments
        if each.release not in entry.releases
        and not unsupported(entry.case, system.capabilities.in_releases([each.release]))
    ]
    # An upgrade's bug is not there between two of the same environment.
    for environments in [[each] for each in sound[:1]] + [upgrade[:1] * 2] * bool(upgrade):
        result = run_script(*environments)
        assert (result.status, result.stdout) == (0, "The bug did not show.\n"), result
