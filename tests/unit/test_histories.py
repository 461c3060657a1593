"""The history and damage suites, on a store that is correct until a part of it is taken out."""

from pathlib import PurePosixPath
from typing import get_args

import pytest

from shardproof._cases.steps import Damage, Harm, Move, Remove, Restore, Save
from shardproof._core.capabilities import Storage
from shardproof._core.errors import Undecided
from shardproof._play.damage import damage
from shardproof._play.disk import Disk
from support import assert_refused, make_history

FIRST, SECOND = Save(label="first"), Save(label="second")
HARMED = [Damage(how="flip"), 1, Restore()]
PRUNING = Save(save_path="numbered", keep=1)
ROLLBACK = make_history("history", 2, [1], FIRST, [2], Restore(of="first"))
PRUNED = make_history("history", 1, [1], PRUNING, [1], PRUNING, [1], PRUNING)
TWO_PREFIXES = make_history(
    "history",
    *(2, [1, 2], Save(to="run/best"), Remove(keys={"user": [1]}), Save(to="run/last")),
    *(1, Restore()),
)
MOVED = make_history(
    "history", 1, [1], FIRST, Move(folder="checkpoints", to="a b/c"), 2, Restore(), spelling="link"
)


def damaged(how, **details):
    steps = [2, [1, 2], FIRST, [1, 2], SECOND, Damage(how=how, **details), 1, Restore(of="second")]
    return make_history("damage", *steps, save_path="numbered")


@pytest.mark.long
def test_the_correct_store_passes_histories_and_damage(store):
    suites = ["--suite", "history", "--suite", "damage"]
    result = store.run("run", *suites, "--seed", 1, "--examples", 10, "--scratch", "scratch")
    cases = {each["name"]: each["cases"] for each in result.report["suites"]}
    assert (result.status, cases["history"], cases["damage"]) == (0, 12, 10), result  # 2 open it.
    coverage = result.report["coverage"]
    assert set(coverage["histories"]) == {
        *("live", "moved", "overtaken", "overwrites", "pruned"),
        "after_fault",
    }
    assert any(outcome.endswith("refused") for outcome in coverage["damage"])
    assert not list((store.folder / "scratch").iterdir())


@pytest.mark.processes
@pytest.mark.long
@pytest.mark.extended
def test_the_correct_store_passes_interruptions(store):
    flags = ["--suite", "interruption", "--seed", 1, "--examples", 10, "--scratch", "scratch"]
    result = store.run("run", *flags)
    (suite,) = result.report["suites"]
    assert (result.status, "after_fault" in result.report["coverage"]["histories"]) == (0, True)
    # Each case has one interrupted save, and some have a second.
    assert 10 <= suite["cases"] < len(result.report["interruptions"]) < 2 * suite["cases"]
    assert not list((store.folder / "scratch").iterdir())


@pytest.mark.parametrize(
    ("suite", "fault", "kind", "most_steps"),
    [
        ("damage", "no-checksum", "silent-damage", 8),
        pytest.param(
            "interruption",
            "no-rename",
            "crash",
            7,
            marks=[pytest.mark.processes, pytest.mark.extended],
        ),
        ("history", "merges", "extra-rows", 5),
    ],
)
def test_the_search_finds_what_was_taken_out_and_shrinks_it(store, suite, fault, kind, most_steps):
    flags = ["--suite", suite, "--seed", 3, "--max-ranks", 2, "--fail-fast", "--budget", 600]
    result = store.run("run", *flags, TOY_FAULT=fault)
    (finding,) = result.findings()
    assert (result.status, finding["kind"]) == (1, kind), result
    assert len(result.case_of(finding).steps) <= most_steps


@pytest.mark.parametrize(
    ("case", "fault", "kinds"),
    [
        (ROLLBACK, "merges", ["extra-rows"]),
        (PRUNED, "leaks", ["leaked-files", "leaked-files"]),  # At once, and one save later.
        (PRUNED, "puts-back", ["leaked-files", "leaked-files"]),
        (TWO_PREFIXES, "oldest-is-latest", ["extra-rows"]),
        (MOVED, "fixed-paths", ["crash"]),
        (damaged("substitute", file="shard"), "no-checksum", ["silent-damage"]),
        pytest.param(
            damaged("flip", file="shard"),
            "segfaults-on-damage",
            ["crash"],
            marks=pytest.mark.processes,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_check_holds_and_can_fail(store, case, fault, kinds):
    assert store.replay(case).status == 0
    result = store.replay(case, TOY_FAULT=fault)
    assert [finding["kind"] for finding in result.findings()] == kinds, result


def test_silent_damage_is_reported_by_kind_of_file_and_damage(store):
    result = store.replay(damaged("substitute", file="shard"), TOY_FAULT="no-checksum")
    assert "One shard file was replaced by that of the previous save." in result.stdout
    assert result.report["coverage"]["damage"] == {"substitute shard: wrong": 1}


def test_a_restore_that_is_wrong_without_damage_is_not_blamed_on_it(store):
    case = make_history("damage", 1, [-1], Save(), Damage(how="duplicate"), 1, Restore())
    result = store.replay(case, TOY_FAULT="loses-negative")
    assert [finding["kind"] for finding in result.findings()] == ["missing-rows"]


def test_a_wrong_restore_does_not_hide_a_later_one(store):
    steps = [1, [-1], Save(to="a/x", label="a"), Remove(keys={"user": [-1]}), [1], Save(to="b/x")]
    case = make_history("history", *steps, [2], Restore(), 1, Restore(of="a"))
    result = store.replay(case, TOY_FAULT="merges loses-negative")
    assert {finding["kind"] for finding in result.findings()} == {"extra-rows", "missing-rows"}


def test_a_fault_that_needs_no_history_is_reported_as_a_round_trips(store):
    flags = ["--suite", "round-trip", "--suite", "history", "--max-ranks", 1, "--examples", 2]
    result = store.run("run", *flags, "--seed", 1, TOY_FAULT="loses-negative")
    assert "history: " in [line[9:18] for line in result.stderr.splitlines() if "BROKEN" in line]
    assert [finding["suite"] for finding in result.findings()] == ["round-trip"]


def test_a_history_that_checks_nothing_is_undecided(store):
    result = store.replay(make_history("history", 1, [1], FIRST, SECOND))
    assert (result.status, "nothing to compare" in result.stdout) == (2, True)


def test_a_system_that_does_not_describe_its_files_has_no_histories(toy):
    assert_refused(toy.run("run", "--suite", "history"), "toy does not describe its files")


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (Save(to=".-./x"), "must have a letter or a digit"),
        (Save(to="-/tmp/x"), "must have a letter or a digit"),
        (Save(to="."), "must have a letter or a digit"),
        (Save(keep=1), "does not prune"),
        (Save(save_path="nope"), "cannot save with 'nope'"),
        (PRUNING, "takes one prefix and one save path"),
    ],
)
def test_a_history_that_is_unsafe_or_unfair_is_refused(store, save, cause):
    assert_refused(store.replay(make_history("history", 1, [1], FIRST, save)), cause)


@pytest.mark.parametrize(
    ("suite", "steps", "cause"),
    [
        ("history", [Restore(of="second")], "no save with the label 'second'"),
        ("history", [FIRST], "two saves have the label"),
        ("history", [1, [1]], "straight after"),
        ("history", [1, Restore(slots="after"), [1]], 'built "before"'),
        ("history", [Move(folder="other", to="new"), 1, Restore()], "not a folder that holds"),
        ("history", [Move(folder=".", to="new"), 1, Restore()], "not a folder that holds"),
        ("history", [Move(folder="checkpoints", to="checkpoints/in"), 1, Restore()], "new folder"),
        ("history", [Move(folder="checkpoints", to="new"), Restore()], "between jobs"),
        ("damage", [Damage(how="flip"), Restore()], "a fresh job that restores"),
        ("damage", [Damage(how="substitute"), 1, Restore()], "needs two"),
        ("round-trip", [*HARMED, [1], Save(), *HARMED], "jobs may only restore"),
        ("history", [1, Restore(loader="serving"), [1]], "all that its job does"),
        ("history", [1, Restore(loader="warm", tables=["item"])], "which the model lacks"),
    ],
)
def test_a_malformed_history_is_refused(suite, steps, cause):
    with pytest.raises(ValueError, match=cause):
        make_history(suite, 1, [1], FIRST, *steps)


@pytest.mark.parametrize("how", get_args(Harm))
def test_each_harm_does_what_it_says(tmp_path, how):
    disk = Disk(tmp_path / "job", None)
    older = {PurePosixPath("old-1.rows"): b"older"}
    newer = {PurePosixPath("new-1.rows"): b"\0\0\0\0", PurePosixPath("new-2.rows"): b"two"}
    newer[PurePosixPath("new-1.slots")] = b"\0\0\0\0"
    for path, content in newer.items():
        (disk.root / path).write_bytes(content)
    damage(Damage(how=how, other=1), disk, Storage({}), [older, newer])
    expected = {str(path): content for path, content in newer.items()} | {
        "remove": {"new-1.rows": None},
        "remove-shard": {"new-1.rows": None, "new-1.slots": None},
        "empty": {"new-1.rows": b""},
        "truncate": {"new-1.rows": b"\0\0"},
        "flip": {"new-1.rows": b"\0\0\1\0"},
        "duplicate": {"new-3.rows": b"\0\0\0\0"},
        "swap": {"new-1.rows": b"two", "new-2.rows": b"\0\0\0\0"},
        "substitute": {"new-1.rows": b"older"},
    }[how]
    found = {path.name: path.read_bytes() for path in disk.root.iterdir()}
    assert found == {name: content for name, content in expected.items() if content is not None}


def test_links_that_a_system_makes_lead_no_damage_outside(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "file").write_text("precious")
    disk = Disk(tmp_path / "job", None)
    (disk.root / "folder").symlink_to(outside)
    (disk.root / "soft").symlink_to(outside / "file")
    (disk.root / "hard").hardlink_to(outside / "file")
    (written,) = disk.note_save(PurePosixPath("ckpt"))
    damage(Damage(how="empty"), disk, Storage({}), [{written: b"precious"}])
    with pytest.raises(Undecided, match="leads outside"):
        disk.move(Move(folder="folder", to="elsewhere"))
    assert (outside / "file").read_text() == "precious"
