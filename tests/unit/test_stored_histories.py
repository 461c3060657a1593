"""A finding's history is stored, and judged again with no ranks."""

import gzip
import random
from functools import partial
from pathlib import Path

import pytest

from shardproof._assertions.examination import Examination
from shardproof._cases.strategies.drawing import draw_case
from shardproof._cases.strategies.space import Space
from shardproof._config.suites import shipped_suite
from shardproof._play import stored_history
from shardproof._play.cluster import StoredCluster
from shardproof._play.stored_history import HistoryHeading, file_of, read_history
from simulation import trials
from simulation.checkpoints import BUGS
from support import assert_refused, make_case
from written import command

STORED = sorted((Path(__file__).parent / "format1" / "histories").glob("*.history"))
LOSS = {"TOY_FAULT": "loses-negative"}


@pytest.mark.parametrize("suite", trials.SUITES)
def test_a_stored_history_gives_the_very_differences_that_its_ranks_gave(tmp_path, suite):
    space, body, seen = (
        Space(trials.SYSTEM.name, trials.OFFERS, suite, 4),
        shipped_suite(suite).body,
        0,
    )
    catalogue = trials.catalogue_of(sorted({name for names in BUGS.values() for name in names}))
    for seed in range(6):
        case = draw_case(shipped_suite(suite).cases, space, f"stored {seed}")

        def strike(store, salt, seed=seed):
            if seed % 2:
                trials.strike(store, trials.FAULTS[seed], random.Random(seed))

        new, known, cluster = trials.judge(case, set(BUGS), strike)
        heading = HistoryHeading(case=case, versions=[], drawn=True)
        (tmp_path / "history").write_bytes(file_of(heading, cluster.packed_history))
        heading, history = read_history(tmp_path / "history")
        is_known = partial(catalogue.known, heading.case)
        examination = Examination(StoredCluster(history, trials.OFFERS), is_known)
        again = examination.perform(body, heading.case)
        assert sorted(again, key=lambda each: bool(is_known(each))) == new + known
        seen += len(again)
    assert seen


def test_a_history_is_judged_against_whatever_ledger_is_given(toy):
    result = toy.replay(make_case(keys={"user": [-1, 2]}), **LOSS)
    (finding,) = result.findings()
    history = result.out / finding["exhibits"]["history"]
    judged = toy.run("judge", history)
    assert (judged.status, f"NEW {finding['id']}: " in judged.stdout) == (1, True), judged
    assert toy.run("accept", finding["id"]).status == 0
    judged = toy.run("judge", history)
    assert (judged.status, "NOTHING NEW" in judged.stdout) == (0, True), judged
    assert toy.run("judge", history, "--strict").status == 1
    assert toy.run("judge", history, "--ledger", "shipped").status == 1


def test_a_comparison_that_was_never_played_is_undecided():
    """The first run ends at the lost slot, so it has no uninterrupted job to compare with."""
    path = next(each for each in STORED if "unfinished" in each.name)
    status, said = command("judge", path)
    assert (status, "needs ranks" in said) == (2, True), said


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_a_history_of_format_1_is_new_without_a_ledger(tmp_path, path):
    status, said = command("judge", path, "--ledger", tmp_path)
    assert (status, said.startswith("NEW ")) == (1, True), said


@pytest.mark.parametrize(
    "path", [x for x in STORED if "unfinished" not in x.name], ids=lambda x: x.stem
)
def test_a_history_of_format_1_is_known_by_its_entry(path):
    said = command("judge", path)[1]
    assert (f"KNOWN {path.stem}:" in said, "NEW " in said.replace("NOTHING NEW", "")) == (
        True,
        False,
    )


def test_a_later_run_removes_it_and_too_large_a_one_is_not_stored(toy, monkeypatch):
    case = make_case(keys={"user": [-1, 2]})
    assert list(toy.replay(case, **LOSS).out.glob("findings/*.history"))
    monkeypatch.setattr(stored_history, "LARGEST_HISTORY", 100)
    result = toy.replay(case, **LOSS)
    assert "history" not in result.findings()[0]["exhibits"]
    assert not list(result.out.glob("findings/*.history"))


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda content: content[:-20], "is damaged"),
        (lambda content: b'{"format": 1}', "is no history"),
        (lambda content: gzip.compress(b'{"format": 2}\n'), "later shardproof"),
        (
            lambda content: gzip.compress(
                gzip.decompress(content).replace(b'"Called"', b'"os.system"')
            ),
            "is damaged",
        ),
        (lambda content: gzip.compress(b'{"format": 1}\n' + b"[" * 10**6), "is damaged"),
    ],
)
def test_a_bad_history_is_refused(toy, harm, cause):
    (toy.folder / "bad.history").write_bytes(harm(STORED[0].read_bytes()))
    assert_refused(toy.run("judge", "bad.history"), cause)
    assert_refused(toy.run("judge", "absent.history"), "No such file")
