"""Each release as it is: no false alarm, and a failure can be seen."""

from pathlib import Path

import pytest

from shardproof._config.settings import make_settings
from shardproof._config.suites import obstacle, shipped_suite
from shardproof._core.checkpoint_code import CheckpointCode
from shardproof._core.options import DEFAULT_SYSTEM
from shardproof._core.registry import all_environments, all_systems
from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._ledger.ledger import load_ledger
from shardproof._search.testbed import open_testbed
from shardproof.steps import Table
from support import Shell, make_case

LEDGER = [entry for entry in load_ledger([LEDGER_FOLDER]) if entry.case]
SUITES = ("round-trip", "resume", "save-is-harmless", "chain", "history", "damage", "interruption")


def runs():
    """The suites that stage faults cost the most, so `make test` has them on one system."""
    for system in all_systems().values():
        for number, environment in enumerate(each.name for each in system.environments):
            is_default = system.name == DEFAULT_SYSTEM and not number
            marks = [] if is_default else [pytest.mark.extended]
            name = f"{system.name}-{environment}"
            yield pytest.param(system.name, environment, SUITES, marks=marks, id=f"{name}-all")
            if not (number or is_default):
                # ElasticDL restores no slots, so only the third suite compares any.
                suites = SUITES[:3] if system.name == "elasticdl" else SUITES[:2]
                yield pytest.param(system.name, environment, suites, id=name)


@pytest.mark.parametrize(("system", "environment", "suites"), list(runs()))
def test_a_case_of_each_suite_raises_no_alarm(tmp_path, system, environment, suites):
    shell, tested = Shell(tmp_path), all_systems()[system]
    python = shell.run("env", "path", environment).stdout.strip()
    suites = [name for name in suites if not obstacle(shipped_suite(name), tested)]
    flags = ["--quick", "--seed", 1, "--max-ranks", 2, *(f"--suite={name}" for name in suites)]
    result = shell.run("run", "--system", system, "--python", python, *flags)
    assert result.status == 0, result
    assert result.report["launch"] == "fork"
    assert result.report["releases"] == [all_environments()[environment].release]
    assert [each["name"] for each in result.report["suites"] if each["cases"]] == suites
    has_slots = any(tested.capabilities.optimizers.values())
    assert result.report["coverage"]["compared"]["slot rows" if has_slots else "rows"] > 0


@pytest.mark.extended
@pytest.mark.parametrize(
    "system", all_systems().values(), ids=lambda x: f"{x.name}-{x.environments[0].name}"
)
def test_the_save_and_restore_code_that_a_system_names_is_there(system):
    with open_testbed(make_settings({"system": system.name})) as testbed:
        code = testbed.library_code
    found = {tuple(code.function_of(spot).split(":")) for spot in code.named}
    for pattern in system.checkpoint_code.modules:
        assert any(CheckpointCode((pattern,)).has(*each) for each in found), pattern
    texts = [(code.function_of(x), code.text_of(x)) for x in code.named if x.to is not None]
    for reasons in system.checkpoint_code.cannot_run, system.checkpoint_code.not_drawn:
        for place in (place for places in reasons.values() for place in places):
            alone = CheckpointCode((), {"a reason": [place]})
            assert any(alone.why_unreached(*each) for each in texts), place


@pytest.mark.parametrize("environment", ["tfra-0.8"])
@pytest.mark.parametrize("entry", [x for x in LEDGER if x.control], ids=lambda entry: entry.id)
def test_a_control_fails(tmp_path, entry, environment):
    result = Shell(tmp_path).replay(entry.case, "--launch", "fork", "--env", environment)
    assert (result.status, [x["id"] for x in result.report["findings"]]) == (1, [entry.id]), result


@pytest.mark.parametrize("environment", ["torch-2.13"])
def test_a_known_loss_fails_a_replay_until_it_is_accepted(tmp_path, environment):
    """With float16 weights, NAdam's product comes back in that dtype too."""
    shell, tables = Shell(tmp_path), [Table(name="user", dim=1, rows=5)]
    model = {"tables": tables, "optimizer": "nadam", "options": {"restored_dtype": "other"}}
    case = make_case([1, 1], system="torch", **model)
    result = shell.replay(case, "--launch", "fork", "--env", environment)
    known = sorted(each["id"] for each in result.findings("known"))
    assert (result.status, result.findings()) == (1, []), result
    assert known == ["torch-nadam-product-is-rounded", "torchrec-narrows-silently"]
    result.out.rename(tmp_path / "before")
    assert [shell.run("accept", name).status for name in known] == [0, 0]
    assert shell.replay(case, "--launch", "fork", "--env", environment).status == 0
    assert "NOTHING NEW, but 1 known bug and 1 known limitation" in shell.run("report").stdout
    assert "2 unchanged" in shell.run("compare", "before", "shardproof-report").stdout


@pytest.mark.parametrize("restoring", ["tfra-0.7"])
def test_an_upgrade_case_replays_in_the_environments_that_it_records(tmp_path, restoring):
    (entry,) = [each for each in LEDGER if restoring in (each.case.environments or ())]
    result = Shell(tmp_path).replay(entry.case, "--launch", "fork")
    assert result.report["restore_environment"] == restoring
    assert [finding["id"] for finding in result.findings("known")] == [entry.id]


@pytest.mark.parametrize("environment", ["tfra-0.7"])
def test_a_traced_probe_ignores_the_rank_count(tmp_path, environment):
    """With TensorFlow's graph rewrites on, the last bit of this case's bias differs."""
    case = Path(__file__).parent / "traced_probe.json"
    assert Shell(tmp_path).run("replay", case, "--env", environment, "--launch", "fork").status == 0


@pytest.mark.extended
@pytest.mark.parametrize("environment", ["tfra-0.8"])
def test_a_vocabulary_with_two_words_of_one_number_is_no_false_alarm(tmp_path, environment):
    case = Path(__file__).parent / "tied_vocabulary.json"
    flags = ["--env", environment, "--launch", "fork", "--out", "shardproof-report"]
    result = Shell(tmp_path).run("replay", case, *flags)
    found = [(each["status"], each["id"]) for each in result.report["findings"]]
    assert (found, result.report["undecided"]) == ([("known", "tfra-stale-shards")], []), result
    assert result.status == 1  # The shipped ledger excuses no loss in a case that `replay` reads.
