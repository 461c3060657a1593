"""Faults planted in the real TFRA: the checks see each, and the search finds and shrinks it."""

import pytest

from planted import outcome_with_fault
from shardproof._cases.steps import Train
from support import make_case, shell_with_faults

EXTENDED = pytest.mark.extended


@pytest.fixture
def shell(tmp_path):
    return shell_with_faults(tmp_path)


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("flipped_bit", "changed-bits", "2 of 4 rows changed"),
        ("swapped_slots", "changed-bits", "slot '"),
        ("wrong_rank", "misplaced-rows", "table 'user'"),
        ("no_restore", "missing-rows", "4 of 4 rows missing"),
        ("hang", "hang", "no answer in 5 s"),
    ],
)
def test_the_fault_is_caught(tmp_path, fault, kind, words):
    case = make_case(ranks=[1, 2], system="tfra-horovod")
    limit = {"hang_limit": 5} if fault == "hang" else {}
    first = outcome_with_fault(tmp_path, case, f"tfra.{fault}", **limit).new[0]
    assert (first.kind, words in f"{first.title} {first.error}") == (kind, True), first


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("lost_row", "missing-rows", "is absent, but should be"),
        pytest.param("flipped_bit", "changed-bits", "(bits 0x", marks=EXTENDED),
        pytest.param("swapped_slots", "changed-bits", "slot '", marks=EXTENDED),
        pytest.param("wrong_rank", "misplaced-rows", "looked up as something else", marks=EXTENDED),
        pytest.param("no_restore", "missing-rows", "counter 'iterations'", marks=EXTENDED),
        pytest.param("hang", "hang", "in hang", marks=EXTENDED),
    ],
)
def test_the_search_finds_the_fault_and_shrinks_it(shell, fault, kind, words):
    limit = ["--hang-limit", 5] if fault == "hang" else []
    flags = ["--seed", 1, "--fail-fast", "--jobs", 1]  # Cases that ran ahead would be wasted.
    flags += ["--suite", "round-trip", "--option", "files=disk"]
    result = shell.run("run", "--max-ranks", 2, *flags, *limit, PLANTED_FAULT=f"tfra.{fault}")
    assert result.status == 1, result
    (finding,) = result.findings()
    assert finding["kind"] == kind
    assert words in result.stdout
    assert finding["repeats"]["failed"] >= 1
    assert result.case_of(finding).key_count <= 3


def test_a_restoring_job_starts_with_other_values_in_every_dense_variable(tmp_path):
    case = make_case(ranks=[1, 1], system="tfra-horovod")
    roles = [each.part.role for each in outcome_with_fault(tmp_path, case, "tfra.tables_only").new]
    assert roles == ["weight"] * 2 + ["dense-slot"] * 4 + ["counter", "hyperparameter"]


def test_slots_that_never_arrive_are_caught_by_training_on(tmp_path):
    case = make_case(
        ranks=[1, 2],
        system="tfra-horovod",
        suite="resume",
        slots="after",
        options={"keras_optimizer": "new"},
        after=[Train(keys={"user": [1]})],
    )
    outcome = outcome_with_fault(tmp_path, case, "tfra.late_slots_lost")
    assert "diverged" in {each.kind for each in outcome.new}


def test_a_planted_fault_is_new_beside_a_known_finding(tmp_path):
    case = make_case(ranks=[1, 1], system="tfra-horovod", keys={"ids[0]": [1], "user": [1, 2]})
    outcome = outcome_with_fault(tmp_path, case, "tfra.lost_row")
    assert {entry.id for entry, _ in outcome.known} == {"tfra-brackets-in-name"}
    assert "table 'user': 1 of 2 rows missing" in outcome.new[0].title
