"""What every shipped entry must have: narrow conditions, its sources, and a case or a script."""

import pytest

from reproductions.standalone import PROGRAMS
from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._ledger.ledger import load_ledger
from shardproof._ledger.pattern import all_hold

LEDGER = {x.id: x for x in load_ledger([LEDGER_FOLDER])}


def conditions_of(kinds):
    """The id and all conditions of each symptom that may be of one of these kinds."""
    for entry in (each for each in LEDGER.values() if each.case):
        for symptom in entry.forms:
            own = symptom["kind"] if isinstance(symptom["kind"], list) else [symptom["kind"]]
            if set(own) & set(kinds):
                yield entry.id, {**entry.trigger, **symptom}


def test_no_entry_excuses_just_any_crash_or_hang():
    log = 'Current thread 0x1 (most recent call first):\n  File "job.py", line 1 in restore\n'
    errors = [
        "RuntimeError: no",
        "Segmentation fault",
        "Aborted",
        "no answer in 9 s from ranks [0]",
    ]
    broad = {
        (name, conditions["step"] if isinstance(conditions["step"], str) else "several")
        for name, conditions in conditions_of(["crash", "hang"])
        for error in errors
        if all_hold(
            {k: v for k, v in conditions.items() if k in ("error", "log")},
            {"error": error, "log": log},
        )
    }
    # A string's stray pointer is freed when the process ends, where there is no call to name.
    assert broad == {("tfra-long-string-keys", "exit")}


def test_an_entry_predicts_which_rows_change_or_what_they_hold():
    predictions = {"holds", "rows", "rows_hit", "parts_hit", "name", "lowest_rank"}
    predictions |= {"trained", "ever_trained", "slot_differs", "blank_slot"}
    broad = {
        name
        for name, conditions in conditions_of(["changed-bits", "diverged"])
        if not predictions & conditions.keys()
    }
    # Each has a form that can put any bytes into any row. docs/reference/limits.md says why.
    assert broad == {
        *("tf-ps-late-new-slots-lost", "tf-ps-new-slots-cannot-reshard"),
        *("torchrec-zch-history-size-is-lost", "torchrec-zch-loses-pending-ids"),
        *("tfra-long-string-keys", "tfra-names-share-files", "torch-per-rank-save-cannot-reshard"),
        "torch-broadcasting-reader-mixes-dtypes",
    }


@pytest.mark.parametrize("entry", LEDGER.values(), ids=list(LEDGER))
def test_an_entry_says_why_it_is_a_bug_or_not(entry):
    assert entry.basis
    assert entry.source.startswith("https://")
    assert entry.upstream or entry.searched
    assert bool(entry.function and entry.workaround) == (entry.category == "bug")


def test_each_entry_without_a_case_has_a_short_script():
    scripts = {path.stem: path.read_text() for path in PROGRAMS.glob("*.py")}
    assert scripts.keys() == {name for name, entry in LEDGER.items() if not entry.case}
    assert all("--workaround" in text and text.count("\n") <= 50 for text in scripts.values())


def test_an_entry_that_would_excuse_nothing_cannot_be_accepted(toy):
    result = toy.run("accept", "lightning-mid-epoch-resume-repeats-batches")
    assert (result.status, "accept the finding" in result.stderr) == (2, True), result
    assert not (toy.folder / "shardproof-ledger").exists()
