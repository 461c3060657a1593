"""The interruption suite, on a store that is correct until a part of it is taken out."""

import pytest

from shardproof._cases.steps import Interruption, Restore, Save
from simulation.command import InProcessShell
from support import assert_refused, make_history

pytestmark = pytest.mark.processes


def interrupted(fault, rank, point, others=None, keep=None):
    plan = Interruption(fault=fault, rank=rank, point=point, others=others)
    steps = [2, [1, 2], Save(label="first", keep=keep), [1, 2, 3]]
    steps += [Save(label="second", keep=keep, interrupt=plan)]
    steps += [1, Restore(of="first"), 1, Restore(of="second"), 1, Restore()]
    return make_history("interruption", *steps, save_path="numbered")


def test_every_point_of_the_correct_store_has_an_outcome(store):
    result = store.run("run", "--every-point", "--max-ranks", 1)
    assert result.status == 0, result
    kills = [each for each in result.report["interruptions"] if each["fault"] == "kill"]
    operations = [each.get("operation", "none").split()[0] for each in kills]
    assert operations == ["mkdir", "open", "write", "open", "write", "rename", "unlink", "none"]
    assert [each["restores"]["latest"] for each in kills] == ["older"] * 6 + ["exact"] * 2
    assert [each["acknowledged"] for each in kills] == [False] * 7 + [True]
    assert len(result.report["interruptions"]) == 3 * len(kills)


@pytest.mark.parametrize(
    ("case", "fault", "kind"),
    [
        (interrupted("kill", 0, 5), "no-rename", "crash"),
        (interrupted("disk-full", 0, 5), "hides-errors", "missing-rows"),
        (interrupted("hold", 1, 2), "does-not-wait", "crash"),
        (interrupted("kill", 0, 6, keep=1), "prunes-first", "crash"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_check_holds_and_can_fail(store, case, fault, kind):
    assert store.replay(case).status == 0
    result = store.replay(case, TOY_FAULT=fault)
    assert (result.status, result.findings()[0]["kind"]) == (1, kind), result


# It is so slow that mpirun has ended the other ranks before it sees that one has died.
SLOW_DRIVER = """
import runpy, sys, time
from shardproof._processes.save_stepper import SaveStepper

let_through = SaveStepper._let_through
SaveStepper._let_through = lambda self, x: (let_through(self, x), time.sleep(3 * x.disk_is_full))
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


@pytest.mark.parametrize("driver", [[], ["-c", SLOW_DRIVER]], ids=["usual", "slow"])
def test_a_save_that_dies_of_a_full_disk_is_judged_by_what_it_left(store, driver):
    store.command[1:1] = driver
    result = store.replay(interrupted("disk-full", 0, 5), TOY_FAULT="dies-of-errors")
    assert result.status == 0, result
    assert result.report["interruptions"][0]["restores"]["latest"] == "older"


def test_a_mixture_of_two_saves_is_a_finding(store):
    plan = Interruption(fault="kill", rank=1, point=1)
    case = make_history(
        "interruption", 2, [1, 2], Save(), [1, 2], Save(interrupt=plan), 1, Restore()
    )
    assert store.replay(case).status == 0
    result = store.replay(case, TOY_FAULT="no-checksum in-place")
    assert result.findings()[0]["kind"] == "changed-bits", result


@pytest.mark.parametrize(
    ("others", "operation"), [(None, "rename checkpoints/catalogue"), (3, None)]
)
def test_the_case_fixes_where_the_other_ranks_stand(store, others, operation):
    """The chief cannot publish while rank 1 has yet to write its shard."""
    (trial,) = store.replay(interrupted("kill", 0, 6, others)).report["interruptions"]
    assert trial.get("operation") == operation
    assert trial["restores"] == {"first": "exact", "second": "refused", "latest": "older"}


def test_without_a_compiler_the_suite_is_not_applicable(tmp_path):
    store = InProcessShell(tmp_path)  # Its ranks need no mpirun, which needs a compiler too.
    store.system = "store"
    assert_refused(store.run("run", "--suite", "interruption", CC="none"), "needs a C compiler")
    result = store.run("run", "--budget", 0, "--max-ranks", 1, CC="none")
    assert (result.status, "C compiler" in result.report["not_applicable"][0]) == (0, True)
