"""Each ledger entry's standalone script shows its bug, and passes on releases that lack it."""

import re
from functools import cache

import pytest

from shardproof._cases.support import unsupported
from shardproof._core.registry import all_environments, all_systems
from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._ledger.ledger import load_ledger
from shardproof._processes.environments import interpreter
from support import ON_LOOPBACK, Shell

ENTRIES = {entry.id: entry for entry in load_ledger([LEDGER_FOLDER]) if entry.case}
REPEATABLE = [name for name, entry in ENTRIES.items() if not entry.race]
# The findings of the other systems have a script only where their recipe can write one.
ALWAYS_WRITTEN = ("tfra-horovod", "tfra", "torch", "torchrec")


def upgrade_of(entry):
    return [all_environments()[name] for name in entry.case.environments or ()]


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    """An entry's finding, its script, and the environments that have the bug."""

    @cache
    def replay(name):
        entry, shell = ENTRIES[name], Shell(tmp_path_factory.mktemp("replay"))
        environments = all_systems()[entry.case.system].environments
        broken = upgrade_of(entry) or [next(x for x in environments if x.release in entry.releases)]
        result = shell.replay(entry.case, "--launch", "fork", "--env", broken[0].name)
        (finding,) = [each for each in result.findings("known") if each["id"] == name]
        return finding, result.out / "findings" / f"{name}.py", broken

    return replay


@pytest.mark.parametrize("name", REPEATABLE)
def test_the_script_of_an_entry(tmp_path, replayed, name):
    entry, (finding, script, broken) = ENTRIES[name], replayed(name)
    if entry.case.system not in ALWAYS_WRITTEN and not script.exists():
        assert "recipe" in finding["exhibits"]["why_no_script"]
        return
    assert script.read_text().count("\n") <= 120

    def run_script(first, *others):
        shell = Shell(tmp_path, [interpreter(first), script], **ON_LOOPBACK)
        return shell.run(*map(interpreter, others))

    result = run_script(*broken)
    assert (result.status, result.stdout[:5]) == (1, "BUG: "), result
    # An adapter raises a Refusal where the library only returns a value.
    if error := re.match(r"(?!Refusal)\w+(?=: )", finding["differences"][0].get("error", "")):
        assert error[0] in result.stdout + result.stderr
    system, upgrade = all_systems()[entry.case.system], upgrade_of(entry)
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
