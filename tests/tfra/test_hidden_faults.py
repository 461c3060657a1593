"""Faults planted in the real TFRA, each in a case that would hide it from a weaker checker."""

import pytest

from planted import new_titles, outcome_with_fault
from shardproof._cases.case import Table
from shardproof._cases.steps import Interruption, Plant, Restore, Save, Train
from support import make_case, make_history

A, B = Save(label="a"), Save(label="b")
KILLED = Save(interrupt=Interruption(fault="kill", point=5))
KEYS = {"user": list(range(6))}


def history(suite, *steps):
    return make_history(suite, 1, [1], A, [1, 2], *steps, system="tfra-horovod")


def whole_numbers():
    case = make_case([1, 1], {}, system="tfra", tables=[Table(name="user", dim=1, dtype="int64")])
    return case.model_copy(update={"steps": [case.steps[0], Plant(keys=KEYS), *case.steps[1:]]})


def resumed_beside_a_lost_policy():
    options = {"keras_optimizer": "new", "restrict_policy": "frequency"}
    after = [Train(keys=KEYS)]
    return make_case([2, 2], KEYS, "resume", "tfra-horovod", after, slots="after", options=options)


@pytest.mark.parametrize(
    ("fault", "case", "words"),
    [
        ("stuck_counter", history("history", B, 1, Restore(of="a")), "counter 'iterations'"),
        (
            "zeros_after_a_rollback",
            history("history", Restore(of="a"), [1], B, 1, Restore(of="b")),
            "2 of 2 rows changed",
        ),
        ("deletes_the_record_first", history("interruption", KILLED, 1, Restore()), "no latest"),
        ("late_slots_are_empty", resumed_beside_a_lost_policy(), "diverged: table 'user'"),
        ("export_narrows", whole_numbers(), "since they were put in"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_fault_is_a_new_finding(tmp_path, fault, case, words):
    assert words in new_titles(outcome_with_fault(tmp_path, case, f"hidden.{fault}"))
