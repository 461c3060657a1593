"""For each kind of check, the standalone script fails on the fault and passes without it."""

import ast
import sys

import pytest

from shardproof._cases.steps import Damage, Interruption, Move, Restore, Save, Train
from support import Shell, make_case, make_history

pytestmark = pytest.mark.processes

MORE = [Train(keys={"user": [1]})]
TWO_SAVES = [2, [1, 2], Save(label="first", keep=1), [1, 2, 3]]


def cut_short(fault, rank, point):
    save = Save(label="second", keep=1, interrupt=Interruption(fault=fault, rank=rank, point=point))
    restores = [1, Restore(of="first"), 1, Restore(of="second"), 1, Restore()]
    return make_history("interruption", *TWO_SAVES, save, *restores, save_path="numbered")


def damaged(how):
    harms = [Damage(how="remove"), 1, Restore(), Damage(how=how, file="shard"), 2, Restore()]
    return make_history("damage", 2, [1, 2], Save(), [1, 2], Save(), *harms, spelling="link")


CASES = {
    "loses-negative": make_case(keys={"user": [-1, 2]}),
    "everyone-owns": make_case(),
    "looks-up-elsewhere": make_case(),
    "raises": make_case(),
    "segfaults": make_case(),
    "forgets-unlisted": make_case(suite="resume", after=MORE),
    "save-drops-rows": make_case(ranks=[2], suite="save-is-harmless"),
    "no-checksum": damaged("substitute"),
    "does-not-wait": cut_short("hold", 1, 2),
    "hides-errors": cut_short("disk-full", 0, 5),
    "prunes-first": cut_short("kill", 0, 6),
    "leaks": make_history(
        "history",
        *[1, [1], Save(to="a/b", keep=1), Move(folder="a", to="c/d"), 1, Restore(), [1]],
        Save(to="c/d/b", keep=1),
        save_path="numbered",
    ),
}


# Their scripts make the same kind of check as another's.
VARIANTS = ("everyone-owns", "raises", "save-drops-rows", "does-not-wait", "hides-errors")


@pytest.mark.parametrize(
    "fault", [pytest.param(x, marks=pytest.mark.extended) if x in VARIANTS else x for x in CASES]
)
def test_a_script_tells_the_fault_from_its_fix(toy, fault):
    result = toy.replay(CASES[fault], TOY_FAULT=fault)
    assert result.status == 1, result
    script = result.out / "findings" / f"{result.findings()[0]['id']}.py"
    imports = [x for x in ast.walk(ast.parse(script.read_text())) if "Import" in type(x).__name__]
    assert not [each for each in map(ast.unparse, imports) if "shardproof" in each]
    alone = Shell(toy.folder, [sys.executable, script], PYTHONPATH=toy.variables["PYTHONPATH"])
    broken, fixed = alone.run(TOY_FAULT=fault), alone.run()
    assert (broken.status, broken.stdout[:4]) == (1, "BUG:"), broken
    assert fixed.status == 0, fixed


@pytest.mark.parametrize("spelling", [None, "link"])
def test_a_script_finds_leaked_files_whose_names_differ_in_each_run(toy, spelling):
    steps = [*TWO_SAVES, Save(keep=1), [4], Save(keep=1)]
    case = make_history("history", *steps, save_path="numbered", spelling=spelling)
    result = toy.replay(case, TOY_FAULT="leaks random-names")
    script = result.out / "findings" / f"{result.findings()[0]['id']}.py"
    alone = Shell(toy.folder, [sys.executable, script], PYTHONPATH=toy.variables["PYTHONPATH"])
    broken, fixed = alone.run(TOY_FAULT="leaks random-names"), alone.run(TOY_FAULT="random-names")
    assert (broken.status, broken.stdout[:4]) == (1, "BUG:"), broken
    assert fixed.status == 0, fixed


def test_a_script_that_fails_for_another_reason_does_not_claim_the_bug(toy):
    result = toy.replay(CASES["loses-negative"], TOY_FAULT="loses-negative")
    (script,) = result.out.glob("findings/*.py")
    assert Shell(toy.folder, [sys.executable, script]).run(TOY_FAULT="untrainable").status == 2
