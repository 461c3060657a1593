"""Faults planted in the real TFRA, each found by the general strategies and shrunk."""

import pytest

from shardproof._cases.steps import Train
from support import make_case, shell_with_faults


@pytest.fixture
def shell(tmp_path):
    return shell_with_faults(tmp_path)


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("lost_row", "missing-rows", "is absent, but should be"),
        ("flipped_bit", "changed-bits", "(bits 0x"),
        ("swapped_slots", "changed-bits", "slot '"),
        ("wrong_rank", "misplaced-rows", "looked up as something else"),
        ("no_restore", "missing-rows", "counter 'iterations'"),
        ("hang", "hang", "in hang"),
    ],
)
def test_the_fault_is_caught_and_shrunk(shell, fault, kind, words):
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


def test_a_restoring_job_starts_with_other_values_in_every_dense_variable(shell):
    case = make_case(ranks=[1, 1], system="tfra-horovod")
    (finding,) = shell.replay(case, PLANTED_FAULT="tfra.tables_only").findings()
    roles = [difference["part"][0] for difference in finding["differences"]]
    assert roles == ["weight"] * 2 + ["dense-slot"] * 4 + ["counter", "hyperparameter"]


def test_slots_that_never_arrive_are_caught_by_training_on(shell):
    case = make_case(
        ranks=[1, 2],
        system="tfra-horovod",
        suite="resume",
        slots="after",
        options={"keras_optimizer": "new"},
        after=[Train(keys={"user": [1]})],
    )
    (finding,) = shell.replay(
        case, "--launch", "fork", PLANTED_FAULT="tfra.late_slots_lost"
    ).findings()
    assert "diverged" in {difference["kind"] for difference in finding["differences"]}


def test_a_planted_fault_is_new_beside_a_known_finding(shell):
    case = make_case(ranks=[1, 1], system="tfra-horovod", keys={"ids[0]": [1], "user": [1, 2]})
    result = shell.replay(case, PLANTED_FAULT="tfra.lost_row")
    assert [each["id"] for each in result.findings("known")] == ["tfra-brackets-in-name"]
    assert "table 'user': 1 of 2 rows missing" in result.findings()[0]["title"]
