"""Faults that a checker misses if it believes the system, or lets a known finding excuse more."""

import json

import pytest

from shardproof._cases.case import Table
from shardproof._cases.steps import Damage, Interruption, Plant, Restore, Save, Train
from support import Shell, make_case, make_history

A, B = Save(label="a"), Save(label="b")
KEYS = {"user": [0, 1, 2, 3]}


def write_entry(shell, symptom, trigger, system):
    entry = {
        "format": 1,
        "id": "listed",
        "title": "A known bug",
        "severity": "silent",
        "systems": [system],
        "releases": ["1.0"],
        "symptoms": [symptom],
        "trigger": trigger,
        "case": make_case(system=system).model_dump(),
    }
    (shell.folder / "shardproof-ledger").mkdir()
    (shell.folder / "shardproof-ledger" / "listed.json").write_text(json.dumps(entry))


def kinds(result):
    return {each["kind"] for finding in result.findings() for each in finding["differences"]}


def skips(result):
    return {why for each in result.report["comparisons"].values() for why in each["skipped"]}


@pytest.mark.parametrize(
    ("first", "second", "save_path"),
    [(A, B, "numbered"), (Save(label="a", to="run/best"), Save(to="run/last"), "overwrite")],
)
def test_a_save_that_takes_an_earlier_ones_name(store, first, second, save_path):
    steps = [1, [1], first, [1], second, 1, Restore(of="a"), 1, Restore()]
    result = store.replay(
        make_history("history", *steps, save_path=save_path), TOY_FAULT="one-name"
    )
    assert (result.status, kinds(result)) == (1, {"changed-bits"}), result


def test_a_job_that_went_back_may_take_a_later_saves_name(store):
    steps = [1, [1], A, [1], B, Restore(of="a"), [2], Save(), 1, Restore(of="b"), 1, Restore()]
    result = store.replay(make_history("history", *steps, save_path="numbered"), "--verbose")
    assert (result.status, skips(result)) == (0, {"the checkpoint had been pruned or saved over"})
    assert "3 planned, 2 made, 1 skipped because the checkpoint had been" in result.stdout


def test_rows_that_are_altered_on_their_way_in(toy):
    steps = [1, Plant(keys={"user": list(range(9))}), [10], Save(), 1, Restore()]
    result = toy.replay(make_history("round-trip", *steps, system="toy"), TOY_FAULT="narrows")
    (finding,) = result.findings()
    assert "changed since they were put in" in finding["title"]
    script = Shell(toy.folder, [toy.command[0], result.out / "findings" / f"{finding['id']}.py"])
    script.variables["PYTHONPATH"] = toy.variables["PYTHONPATH"]
    assert (script.run(TOY_FAULT="narrows").status, script.run().status) == (1, 0)


@pytest.mark.parametrize(("fault", "status"), [("", 0), ("saves-zeros-after-rollback", 1)])
def test_a_known_difference_does_not_excuse_a_later_restore(store, fault, status):
    write_entry(store, {"kind": "extra-rows"}, {"live": True}, "store")
    steps = [1, [1], A, [2], Restore(of="a"), [3], B, 1, Restore(of="b")]
    result = store.replay(make_history("history", *steps), TOY_FAULT=f"merges {fault}")
    assert (result.status, len(result.findings("known"))) == (status, 1), result


def test_a_known_loss_of_one_row_does_not_excuse_damage_to_the_others(store):
    write_entry(store, {"kind": "missing-rows"}, {"smallest_key": 64}, "store")
    steps = [2, [-1, 1, 2], A, [-1, 1, 2], B, Damage(how="substitute", file="shard", number=1)]
    case = make_history("damage", *steps, 1, Restore(of="b"), save_path="numbered")
    result = store.replay(case, TOY_FAULT="loses-negative no-checksum")
    assert ["table", "user", None] in [x["part"] for x in result.findings()[0]["differences"]]


@pytest.mark.parametrize(("fault", "found"), [("", set()), ("forgets-unlisted", {"diverged"})])
def test_training_is_compared_beside_a_known_loss_of_slots(toy, fault, found):
    write_entry(toy, {"kind": "missing-rows", "part": "slot"}, {"lowest_rank": 1}, "toy")
    case = make_case([2, 2], KEYS, "resume", after=[Train(keys=KEYS), Train(keys=KEYS)])
    result = toy.replay(case, "--launch", "fork", TOY_FAULT=f"loses-slots-of-1 {fault}")
    assert (result.status, kinds(result), skips(result)) == (len(found), found, set()), result


@pytest.mark.parametrize(("fault", "found"), [("", set()), ("forgets-unlisted", {"diverged"})])
def test_training_is_compared_beside_a_known_loss_of_dense_slots(toy, fault, found):
    write_entry(toy, {"kind": "changed-bits", "part": "dense-slot"}, {"holds": "zeros"}, "toy")
    case = make_case([2, 2], KEYS, "resume", after=[Train(keys=KEYS)])
    result = toy.replay(case, TOY_FAULT=f"loses-dense-slots {fault}")
    assert (result.status, kinds(result), skips(result)) == (len(found), found, set()), result


def test_training_is_not_called_compared_if_a_known_loss_touches_every_trained_row(toy):
    write_entry(toy, {"kind": "missing-rows", "part": "slot"}, {"lowest_rank": 1}, "toy")
    case = make_case([2, 2], KEYS, "resume", after=[Train(keys={"user": [1, 3]})])
    result = toy.replay(case, TOY_FAULT="loses-slots-of-1")
    assert skips(result) == {"a known finding changed the slots of every trained row"}


@pytest.mark.parametrize(("fault", "status"), [("", 0), ("cannot-handle-damage", 2)])
def test_an_adapters_own_error_is_no_refusal(store, fault, status):
    case = make_history("damage", 1, [1], A, Damage(how="flip", file="shard"), 1, Restore())
    result = store.replay(case, TOY_FAULT=fault)
    assert (result.status, "no refusal" in result.stdout) == (status, bool(status)), result


@pytest.mark.processes
@pytest.mark.parametrize(("fault", "status"), [("", 0), ("raises", 1)])
def test_an_error_that_a_whole_checkpoint_gets_too_is_no_refusal(store, fault, status):
    first_save = Save(label="a", interrupt=Interruption(fault="kill", point=3))
    case = make_history("interruption", 1, [1], first_save, 1, Restore(of="a"))
    assert store.replay(case, TOY_FAULT=fault).status == status


def test_a_failure_without_a_finding_is_no_pass(toy, monkeypatch):
    monkeypatch.setattr("shardproof._search.triage.Triage._shrink_and_confirm", lambda *_: None)
    result = toy.replay(make_case(), TOY_FAULT="everyone-owns")
    assert (result.status, "lost track of its finding" in result.stdout) == (2, True), result


@pytest.mark.parametrize("weights", [[], [["user", "file"]]])
def test_a_checkpoint_without_an_index_has_no_index_check(store, weights):
    index = json.dumps({"listed": weights, "held": weights})
    result = store.replay(make_case(system="store"), TOY_INDEX=index)
    assert skips(result) == (set() if weights else {"the checkpoint has no index"}), result


def interrupted(point):
    cut_short = Save(interrupt=Interruption(fault="kill", point=point))
    steps = [1, [1], A, [1], cut_short, 1, Restore()]
    return make_history("interruption", *steps, save_path="numbered")


@pytest.mark.processes
def test_no_latest_checkpoint_is_a_finding_if_a_whole_one_existed(store):
    result = store.replay(interrupted(4), TOY_FAULT="forgets-first finds-nothing")
    assert "finds no latest checkpoint" in result.findings()[0]["title"]
    first_save = Save(interrupt=Interruption(fault="kill", point=3))
    case = make_history("interruption", 1, [1], first_save, 1, Restore())
    assert store.replay(case, TOY_FAULT="finds-nothing").status == 0


@pytest.mark.processes
def test_a_fault_that_never_struck_is_no_pass(store):
    result = store.replay(interrupted(1000))
    assert (result.status, result.report["held"]) == (2, []), result
    assert skips(result) == {"the save ended before the point of its fault"}


@pytest.mark.parametrize(("most_ranks", "status"), [(2, 0), (1, 2)])
def test_a_suite_goes_on_until_it_has_compared_something(store, most_ranks, status):
    write_entry(store, {"kind": "crash"}, {"restored_ranks": 1}, "store")
    flags = ["--suite", "damage", "--budget", 0, "--seed", 2, "--max-ranks", most_ranks]
    result = store.run("run", *flags, TOY_FAULT="raises-on-one-rank")
    assert (result.status, result.report["cases"] > 1) == (status, True), result
    assert ("no case of the damage suite made its comparison" in result.stdout) == bool(status)


def test_a_run_that_meets_only_known_crashes_does_not_pass(toy, few_spare_cases):
    write_entry(toy, {"kind": "crash"}, {"step": "restore"}, "toy")
    result = toy.run("run", "--quick", "--max-ranks", 1, TOY_FAULT="raises")
    assert (result.status, result.findings()) == (2, []), result
    assert "no case of the round-trip suite made its comparison" in result.stdout


@pytest.mark.parametrize("rank", [0, 1])
def test_accepting_the_loss_of_one_ranks_rows_does_not_excuse_all(toy, rank):
    case, fault = make_case([2, 2], KEYS), f"loses-slots-of-{rank}"
    (finding,) = toy.replay(case, TOY_FAULT=fault).findings()
    assert toy.run("accept", finding["id"]).status == 0
    result = toy.replay(case, TOY_FAULT=fault)
    assert (result.status, "2 of 4" in result.findings("known")[0]["title"]) == (0, False)
    (total,) = toy.replay(case, TOY_FAULT="loses-slots-of-0 loses-slots-of-1").findings()
    assert ("4 of 4" in total["title"], total["id"] == finding["id"]) == (True, False)


def test_a_new_finding_never_takes_an_accepted_ones_id(toy):
    tables = [Table(name="a", dim=17), Table(name="b", dim=2)]
    case = make_case([1, 1], {"a": [1], "b": [1]}, tables=tables, optimizer="sgd")
    (finding,) = toy.replay(case, TOY_ZEROS_FROM_DIM="17").findings()
    assert toy.run("accept", finding["id"]).status == 0
    result = toy.replay(case, TOY_ZEROS_FROM_DIM="2")
    assert [each["id"] for each in result.findings("known")] == [finding["id"]]
    assert (result.status, "table 'b'" in result.findings()[0]["title"]) == (1, True)


def test_a_wrong_lookup_says_what_the_table_holds(toy):
    (finding,) = toy.replay(make_case(), TOY_FAULT="looks-up-elsewhere").findings()
    assert {tuple(each["holds"]) for each in finding["differences"]} == {("saved-value",)}
