"""What a finding says, and how much of it reaches the terminal."""

from pathlib import Path

import numpy as np
import pytest

from shardproof._check.difference import Difference
from shardproof._check.error_summary import error_summary
from shardproof._check.restores import judge_restores
from shardproof._ledger.new_findings import look_alike
from shardproof._ledger.pattern import Pattern
from shardproof._play.history import Play, Restored
from shardproof._play.location import CheckpointFacts, Location
from shardproof._report.calls import describe_calls
from shardproof._report.patterns import describe_pattern
from shardproof._report.report import read_report
from shardproof._report.timeline import describe_model, lanes
from shardproof._report.triggers import describe_trigger
from shardproof._state.snapshot import Snapshot
from shardproof._state.state import Part
from shardproof.adapter import table_shard
from support import make_case

PLACE = Location(step="restore", saved_ranks=3, restored_ranks=3)
SEARCH = ["run", "--seed", 1, "--max-ranks", 2, "--suite", "round-trip", "--examples", 6]


def state(change=lambda slot, rank, rows: rows):
    """Two rows of nine columns on each of three ranks, in a table and in two slots."""
    shards = []
    for rank in range(3):
        tables = []
        for number, slot in enumerate([None, "m", "v"]):
            rows = 1 + np.arange(18, dtype="float32").reshape(2, 9) + 100 * rank + 1000 * number
            rows = change(slot, rank, rows)
            tables.append(table_shard("a", slot, [2 * rank, 2 * rank + 1][: len(rows)], rows))
        shards.append({"tables": tables, "replicas": []})
    return Snapshot.gather(shards)


def differences(change, others=()):
    restore = Restored(PLACE, state(), state(change), [], [], list(others))
    return judge_restores(Play([restore]))[0][1]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda slot, rank, rows: rows[:0] if slot and rank else rows,
            "every row of slot 'm' of table 'a' and slot 'v' of table 'a' on ranks 1 and 2 is "
            "missing",
        ),
        (
            lambda slot, rank, rows: rows[:, [0] * 9],
            "every row of table 'a' and 2 of its slots repeats its first element",
        ),
        (
            lambda slot, rank, rows: rows if slot else np.stack([rows[0], rows[1] + 0.5]),
            "each of 3 rows of table 'a' comes from another save",
        ),
        (
            lambda slot, rank, rows: rows if slot or rank else rows * np.float32([[0], [1]]),
            "one row of table 'a' is all zeros",
        ),
    ],
)
def test_a_finding_leads_with_its_pattern(change, words):
    earlier = state(lambda slot, rank, rows: rows + 0.5)
    assert describe_pattern(differences(change, [earlier])) == f"{words} after the restore"


@pytest.mark.parametrize(
    ("kept", "words"),
    [([0, 2, 3], "one row of table 'a'"), ([0, 2], "every row of table 'a' saved on rank 1")],
)
def test_lost_rows_count_against_the_rank_that_saved_them(kept, words):
    def holding(*keys_of_ranks):
        shards = [table_shard("a", None, x, np.float32(x)[:, None]) for x in keys_of_ranks]
        return Snapshot.gather([{"tables": [each], "replicas": []} for each in shards])

    place = Location(step="restore", saved_ranks=2, restored_ranks=1)
    restore = Restored(place, holding([0, 2], [1, 3]), holding(kept), [], [], [])
    ((_, found),) = judge_restores(Play([restore]))
    assert describe_pattern(found) == f"{words} is missing after the restore"


def test_a_shortened_row_shows_the_elements_that_differ():
    (example, *_) = differences(lambda *x: x[2] * np.float32([1, 0, *[1] * 6, 0]))[0].examples
    assert str(example).startswith("key 0, in columns 1, 8, is [0.0, 0.0] ")
    assert example.expected.numbers == ["2.0", "9.0"]


def test_a_trigger_is_put_in_plain_words():
    trigger = {"options.save_path": "write", "resharded": True, "table.dim": {"min": 101}}
    pattern = Pattern.model_validate({"symptoms": [{"kind": "crash"}], "trigger": trigger})
    assert describe_trigger(pattern.trigger) == (
        "It happens when the option save_path is 'write', the rank count changes "
        "and the table's dim is 101 or more."
    )


def test_a_stack_inside_an_errors_message_is_neither_its_title_nor_its_call():
    error = """NotFoundError: Graph execution error:

Detected at node 'save/RestoreV2' defined at (most recent call last):
    File "/env/lib/python3.9/site-packages/shardproof/_rank/main.py", line 28, in <module>
      importlib.import_module(role).serve(adapter, folder)
    File "/home/job/build.py", line 3, in build
      saver = Saver()
Node: 'save/RestoreV2'
Key a_mht_1of2-keys not found in checkpoint"""
    log = f"""Traceback (most recent call last):
  File "/env/lib/python3.9/site-packages/shardproof/_rank/rank.py", line 78, in call_adapter
    return getattr(adapter, method)(**arguments)
  File "/env/lib/python3.9/site-packages/shardproof/_systems/tfra/job.py", line 9, in restore
    saver.restore(session, checkpoint)
  File "/env/lib/python3.9/site-packages/tensorflow/saver.py", line 1, in restore
    raise error
{error}"""
    assert error_summary(error) == "NotFoundError: Key a_mht_1of2-keys not found in checkpoint"
    assert describe_calls(log) == [
        "saver.restore(session, checkpoint), in restore (job.py, line 9)"
    ]


def test_ranks_that_hang_in_different_places_each_show_theirs():
    stack = 'Current thread 0x1 (most recent call first):\n  File "/job/a.py", line {} in save\n'
    log = "".join(f"--- rank {at} ---\n{stack.format(x)}" for at, x in enumerate([4, 7, 7]))
    assert describe_calls(log) == ["in save (a.py, line 4)", "in save (a.py, line 7)"]


def test_failures_look_alike_by_their_harm_and_not_by_their_names():
    def crash(error):
        return [Difference(kind="crash", setting=PLACE, problem="", error=error)]

    too_long = crash("InvalidArgumentError: a/b_1of2-keys; File name too long [Op:Save]")
    assert look_alike(too_long, crash("InvalidArgumentError: run-7/c-keys; File name too long"))
    assert not look_alike(too_long, crash("InvalidArgumentError: Shapes must be equal"))
    lost = {x: differences(lambda s, _, rows, x=x: rows[: 2 * (s != x)]) for x in (None, "m", "v")}
    assert look_alike(lost["m"], differences(lambda s, _, rows: rows[: 1 + (s is None)]))
    assert not look_alike(lost["m"], lost["v"])
    assert not look_alike(lost["m"], lost[None])


def test_one_bug_is_one_finding_when_shrinking_is_cut_short(toy):
    result = toy.run(*SEARCH, "--shrink-budget", 0, TOY_FAULT="loses-negative")
    (finding,) = result.findings()
    assert len(finding["grouped"]) > 1
    assert "Shrinking was cut short" in result.stdout
    grouped_keys = [int(each.split(", ")[-1].split()[0]) for each in finding["grouped"]]
    assert result.case_of(finding).key_count < 30 < max(grouped_keys)


def test_the_terminal_is_quiet_unless_asked(toy):
    quiet, verbose = toy.run(*SEARCH), toy.run(*SEARCH, "--verbose")
    assert (quiet.status, len(quiet.stdout.splitlines()) <= 10) == (0, True), quiet
    assert "Covered, for toy" in verbose.stdout
    assert "Covered, for toy" not in quiet.stdout


def test_the_key_in_the_message_is_the_key_in_the_script(toy):
    result = toy.replay(make_case(keys={"user": [-12345, 2]}), TOY_FAULT="loses-negative")
    assert "For example, key -12345 is absent" in result.stdout
    assert "-12345" in result.findings()[0]["exhibits"]["script"]
    (report,) = result.out.glob("findings/*.md")
    assert "script needs NumPy; Open MPI's mpirun on PATH" in report.read_text()


def test_a_trigger_is_stated_only_if_shrinking_has_shown_it(toy):
    shrunk = toy.run(*SEARCH, "--fail-fast", TOY_FAULT="loses-negative")
    assert "It happens when the size of the largest key" in shrunk.stdout
    replayed = toy.replay(make_case(keys={"user": [-1]}), TOY_FAULT="loses-negative")
    assert (replayed.status, "It happens" in replayed.stdout) == (1, False)


def test_the_steps_of_a_finding_leave_out_usual_options_and_other_tables():
    keys = {name: list(range(30)) for name in ("user", "item", "context")}
    options = {"save_path": "save", "sharding": "grid", "state": "get-state-dict"}
    case = make_case(keys=keys, system="torch", options=options)
    finding = read_report(Path(__file__).parent / "format1" / "report").findings[0]
    wrong = finding.differences[0].model_copy(update={"part": Part("table", "item")})
    finding = finding.model_copy(update={"differences": [wrong]})
    assert describe_model(case, finding) == (
        "table 'item' (int64 keys, float32, dim 2), 2 other tables, adam, sharding=grid"
    )
    assert lanes(case, finding)[0].entries[0].detail == "30 keys of 'item'"


@pytest.mark.parametrize(
    ("facts", "has_failed", "story"),
    [
        (
            {"overwrites": True, "rewound": True, "latest": True},
            False,
            "1 rank saved over an earlier checkpoint after a job had gone back to an older save, "
            "and 2 ranks restored the latest checkpoint.",
        ),
        (
            {"fault": "kill", "fault_rank": 1, "interrupted": True, "acknowledged": True},
            True,
            "1 rank saved. Rank 1 was killed during that save, but rank 0's save returned. "
            "Then 2 ranks tried to restore.",
        ),
    ],
)
def test_a_checkpoints_past_is_told_in_sentences(facts, has_failed, story):
    past = CheckpointFacts(path="a", save_path="b", earlier_saves=0, **facts)
    place = Location(step="restore", saved_ranks=1, restored_ranks=2, past=past)
    assert place.story(has_failed) == story
