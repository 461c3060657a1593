import json
import re
from pathlib import Path

import pytest

from reproductions import test_workarounds as workarounds
from shardproof._cases.steps import Restore, Save
from shardproof._cases.support import options_of, unsupported
from shardproof._check.difference import Difference
from shardproof._core.errors import UsageError
from shardproof._core.registry import all_systems
from shardproof._core.shipped import LEDGER_FOLDER, SUITES
from shardproof._ledger.facts import FACTS, facts_of
from shardproof._ledger.ledger import LedgerEntry, load_ledger
from shardproof._ledger.rules import RULES
from shardproof._play.location import CheckpointFacts, Location
from shardproof._state.state import Part
from support import TOY_ENTRY as ENTRY
from support import assert_refused, make_case, make_history

BOTH_TABLES = make_case(keys={"item": [1, 2], "user": [-1, 5]})


@pytest.fixture
def ledger(tmp_path):
    (tmp_path / "ledger").mkdir()
    (tmp_path / "ledger" / "entry.json").write_text(json.dumps(ENTRY))
    return ["--ledger", "ledger"]


def statuses(result):
    return [(each["status"], each["id"] == ENTRY["id"]) for each in result.report["findings"]]


def test_a_known_finding_passes_unless_strict(toy, ledger):
    result = toy.replay(BOTH_TABLES, *ledger, TOY_FAULT="loses-item")
    assert (result.status, statuses(result)) == (0, [("known", True)])
    assert "confirming" not in result.stderr
    assert toy.replay(BOTH_TABLES, *ledger, "--strict", TOY_FAULT="loses-item").status == 1


def test_a_known_finding_hides_only_itself(toy, ledger):
    result = toy.replay(BOTH_TABLES, *ledger, TOY_FAULT="loses-item loses-negative")
    assert (result.status, statuses(result)) == (1, [("new", False), ("known", True)])
    assert "'user'" in result.findings()[0]["title"]


@pytest.mark.parametrize(
    ("listed", "status"),
    [(["older"], 1), (["negative"], 1), (["partial"], 1), (["older", "negative"], 0)],
)
def test_two_bugs_in_one_table_are_known_only_if_both_are_listed(store, listed, status):
    symptoms = {
        "older": {"stale": True},
        "negative": {"smallest_key": 64},
        "partial": {"rows": "some"},  # Each bug loses some rows, but the table loses all.
    }
    (store.folder / "ledger").mkdir()
    for name in listed:
        entry = ENTRY | {
            "id": name,
            "systems": ["store"],
            "symptoms": [{"kind": ["missing-rows", "changed-bits"], **symptoms[name]}],
            "trigger": {"table.name": "user"},
        }
        (store.folder / "ledger" / f"{name}.json").write_text(json.dumps(entry))
    case = make_history(
        "history",
        *(1, [-1], Save(to="run/best"), [2], Save(to="run/last"), 1, Restore()),
    )
    result = store.replay(case, "--ledger", "ledger", TOY_FAULT="oldest-is-latest loses-negative")
    assert result.status == status, result
    missing = [each for each in result.report["findings"] if each["kind"] == "missing-rows"]
    assert sorted(each["status"] for each in missing) == (["new"] if status else ["known"] * 2)


def test_a_match_on_an_unlisted_release_is_new_and_names_its_twin(toy, ledger):
    result = toy.replay(BOTH_TABLES, *ledger, TOY_FAULT="loses-item", TOY_RELEASE="2.0")
    assert (result.status, result.findings()[0]["twin"]) == (1, ENTRY["id"])


@pytest.mark.parametrize(("fault", "status"), [("", "fixed"), ("loses-item", "known")])
def test_a_run_replays_the_ledger(toy, ledger, fault, status):
    flags = ["--suite", "round-trip", "--max-ranks", 1, "--examples", 1]
    result = toy.run("run", *flags, *ledger, TOY_FAULT=fault)
    assert (result.status, statuses(result)) == (0, [(status, True)])


@pytest.mark.parametrize(("fault", "found"), [("", []), ("loses-item", [("known", True)])])
def test_a_race_that_does_not_strike_is_not_called_fixed(toy, ledger, fault, found):
    (toy.folder / "ledger" / "entry.json").write_text(json.dumps(ENTRY | {"race": True}))
    flags = ["--suite", "round-trip", "--max-ranks", 1, "--examples", 1]
    result = toy.run("run", *flags, *ledger, TOY_FAULT=fault)
    assert (result.status, statuses(result)) == (0, found)


def test_a_race_that_crashes_is_not_replayed(toy, ledger):
    entry = ENTRY | {"race": True, "severity": "crash"}
    (toy.folder / "ledger" / "entry.json").write_text(json.dumps(entry))
    flags = ["--suite", "round-trip", "--max-ranks", 1, "--examples", 1]
    result = toy.run("run", *flags, *ledger)
    assert result.status == 0
    left_out = f"the case of {ENTRY['id']}, a race that can end in any way"
    assert left_out in result.report["not_applicable"]


def test_a_control_that_passes_is_undecided(toy, ledger):
    (toy.folder / "ledger" / "entry.json").write_text(json.dumps(ENTRY | {"control": True}))
    result = toy.run("run", "--suite", "round-trip", "--max-ranks", 1, "--examples", 1, *ledger)
    assert (result.status, "should have failed" in result.stdout) == (2, True)


@pytest.mark.parametrize("by", ["id", "case"])
def test_an_accepted_finding_is_known_from_then_on_and_hides_no_other(toy, by):
    flags = ["run", "--seed", 1, "--suite", "round-trip", "--max-ranks", 1, "--examples", 4]
    result = toy.run(*flags, TOY_FAULT="loses-wide")
    (finding,) = result.findings()
    assert_refused(toy.run("accept", "nope"), f"it has {finding['id']}")
    named = finding["id"].upper() if by == "id" else result.out / finding["case"]
    assert toy.run("accept", named).status == 0
    result = toy.run(*flags, TOY_FAULT="loses-wide")
    assert (result.status, result.findings("known")[0]["id"]) == (0, finding["id"])
    assert toy.replay(BOTH_TABLES, TOY_FAULT="loses-wide loses-item").status == 1


def test_accepting_a_twin_lists_its_release(toy, ledger):
    variables = {"TOY_FAULT": "loses-item", "TOY_RELEASE": "2.0"}
    assert toy.replay(BOTH_TABLES, *ledger, **variables).status == 1
    assert toy.run("accept", ENTRY["id"], *ledger).status == 0
    assert toy.replay(BOTH_TABLES, *ledger, **variables).status == 0


def fits(entry, case, difference):
    return entry.fits(facts_of(case, difference, all_systems()["tfra"].capabilities, {}))


def lost(name, count=2, kind="missing-rows"):
    setting = Location(step="restore", saved_ranks=2, restored_ranks=3)
    part = Part("table", name)
    return Difference(kind=kind, setting=setting, problem="", part=part, count=count, total=2)


@pytest.mark.parametrize(
    ("trigger", "difference", "expected"),
    [
        ({"table.name": "item"}, lost("item"), True),
        ({"table.name": "item"}, lost("user"), False),
        ({"table.name": "item"}, lost("item", count=1), False),
        ({"table.name": "item"}, lost("item", kind="changed-bits"), False),
        ({"table.name": {"matches": "^it"}, "saved_ranks": [1, 2]}, lost("item"), True),
        ({"table.name": {"matches": "^it"}, "saved_ranks": [1, 3]}, lost("item"), False),
        ({"table.dim": {"min": 2, "max": 2}}, lost("item"), True),
        ({"table.dim": {"min": 3}}, lost("item"), False),
        ({"options.absent": {"max": 3}}, lost("item"), False),
    ],
)
def test_symptom_and_trigger_must_fit_the_same_table(trigger, difference, expected):
    entry = LedgerEntry.model_validate(ENTRY | {"trigger": trigger})
    assert fits(entry, BOTH_TABLES, difference) == expected


def test_an_entrys_words_may_be_in_any_case_and_its_names_are_exact():
    symptoms = [{"Kind": ["Missing-Rows"], "step": " Restore", "rows": "ALL", "optimizer": "Adam"}]
    assert fits(
        LedgerEntry.model_validate(ENTRY | {"symptoms": symptoms}), BOTH_TABLES, lost("item")
    )
    entry = LedgerEntry.model_validate(ENTRY | {"trigger": {"table.name": "Item"}})
    assert not fits(entry, BOTH_TABLES, lost("item"))


def test_one_lookalike_does_not_mask_another():
    entry = LedgerEntry.model_validate(ENTRY | {"trigger": {"table.lookalike": "/_"}})
    case = make_case(keys={"a/b": [], "A/B": [], "a_b": []})
    assert fits(entry, case, lost("a/b"))
    assert not fits(entry, case, lost("A/B"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"trigger": {}}, "trigger"),
        ({"trigger": {"table.nam": "item"}}, "unknown fact 'table.nam'"),
        ({"trigger": {"table.name": {"matches": "("}}}, "regular expression"),
        ({"symptoms": [{}]}, "kind"),
        ({"id": "../outside"}, "id"),
        (
            {"symptoms": [{"kind": ["crash", "missing-row"]}]},
            "'missing-row'; choose from missing-rows",
        ),
        ({"trigger": {"step": "restoring"}}, "unknown step 'restoring'; choose from plant"),
        ({"trigger": {"resharded": "yes"}}, "resharded is true or false, not 'yes'"),
        ({"trigger": {"saved_ranks": "2"}}, "saved_ranks is a whole number"),
        ({"trigger": {"table.name": {"min": 2}}}, 'cannot be tested with "min"'),
        ({"systems": ["tfra"], "trigger": {"optimizer": "adan"}}, "optimizer 'adan'; choose from"),
        ({"systems": ["tfra"], "trigger": {"options.sav_path": "x"}}, "fact 'options.sav_path'"),
        ({"systems": ["tfra"], "trigger": {"options.save_path": "x"}}, "choose from .*checkpoint"),
    ],
)
def test_an_entry_that_is_malformed_or_would_match_anything_is_refused(tmp_path, change, cause):
    (tmp_path / "entry.json").write_text(json.dumps(ENTRY | change))
    with pytest.raises(UsageError, match=cause):
        load_ledger([tmp_path])


@pytest.mark.parametrize(
    "entry", [x for x in load_ledger([LEDGER_FOLDER]) if x.case], ids=lambda entry: entry.id
)
def test_a_shipped_entry_has_a_case_that_runs(entry):
    capabilities = all_systems()[entry.case.system].capabilities
    assert entry.case.suite in SUITES
    assert unsupported(entry.case, capabilities) is None
    options = {f"options.{name}" for name in options_of(entry.case, capabilities)}
    for fact, condition in entry.trigger.items():
        if fact.startswith("options."):
            assert fact.removeprefix("options.") in capabilities.options
            assert fact in options or None in condition  # Null stands for an absent option.


def test_every_shipped_bug_has_a_test_of_its_workaround():
    tested = [*workarounds.IN_A_LATER_RELEASE, *workarounds.IN_THE_CASE, *workarounds.IN_THE_SCRIPT]
    tested += workarounds.AROUND_A_CALL
    assert sorted(tested) == sorted(workarounds.BUGS)


def documented(heading):
    """The first and the second cell of each row of the tables that have this heading."""
    page = (Path(__file__).parents[2] / "docs/reference/ledger.md").read_text()
    tables = re.findall(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", page, re.MULTILINE)
    for row in "".join(tables).splitlines():
        names, meaning = row.strip("| ").split(" | ", 1)
        for name in re.findall("`(.*?)`", names):
            yield name, meaning


def test_the_docs_list_each_fact_once_and_no_other():
    names = [name for name, _ in documented("Fact")]
    assert sorted(names) == sorted([*FACTS, "options.NAME", "changed.NAME"])


def test_the_docs_list_the_words_of_the_facts_that_only_the_ledger_has():
    meanings = dict(documented("Fact"))
    for name in "step", "part", "rows":
        assert re.findall("`(.*?)`", meanings[name]) == list(FACTS[name].values)
    assert sorted(name for name, _ in documented("Value")) == sorted(FACTS["holds"].values)


def test_the_docs_list_each_rule():
    assert [name for name, _ in documented("Rule")] == list(RULES)


def test_each_fact_of_a_checkpoints_past_is_declared():
    # The first is an option, and the second another value of `file`.
    assert CheckpointFacts.model_fields.keys() - FACTS.keys() == {"save_path", "other_file"}
