"""The order in which a case is cut, and what its trigger may then claim."""

from itertools import count
from types import SimpleNamespace

import pytest

from shardproof._cases.restores import with_undamaged_restores
from shardproof._check.difference import Difference
from shardproof._play.location import CheckpointFacts, Location
from shardproof._search import reruns
from shardproof._search.shrinking.edits import edited
from shardproof._search.shrinking.history_passes import fewer_events
from shardproof._search.shrinking.shrink import Shrinker
from shardproof.steps import Damage, Restore, Save
from simulation.trials import OFFERS, SYSTEM
from support import make_case, make_history

HARMS = ["remove", "empty", "truncate", "flip", "swap", "substitute"]
DAMAGED = make_history(
    "damage",
    *(3, [1], Save(label="a"), [2], Save(label="b")),
    *(step for how in HARMS for step in (Damage(how=how), 1, Restore())),
    *([3], Save(), 2, Restore()),
    system=SYSTEM.name,
)


@pytest.mark.parametrize(
    ("steps_from_the_end", "harm", "ranks"),
    [(0, "substitute", [3, 1, 2]), (4, "substitute", [3, 1]), (13, "truncate", [3, 1])],
)
def test_the_first_cut_leaves_only_what_leads_to_the_failure(steps_from_the_end, harm, ranks):
    number = len(with_undamaged_restores(DAMAGED).steps) - steps_from_the_end
    past = CheckpointFacts(path="a", save_path="checkpoint", earlier_saves=0)
    place = Location(step="restore", saved_ranks=1, past=past, step_number=number)
    difference = Difference(kind="changed-bits", setting=place, problem="")
    first = next(Shrinker(DAMAGED, difference, OFFERS).candidates())
    assert [step.how for step in first.steps if step.do == "damage"] == [harm]
    assert first.rank_counts == ranks


def test_a_long_history_is_first_cut_by_half():
    saves = (step for key in range(16) for step in ([key], Save()))
    case = make_history("history", 1, *saves, 1, Restore(), system=SYSTEM.name)
    shorter = (edited(case, edit) for edit in fewer_events(case))
    counts = [sum(step.do == "save" for step in each.steps) for each in shorter if each]
    assert (counts[0], min(counts[:2])) == (9, 8)


def test_no_other_optimizer_is_tried_once_the_shrink_budget_is_spent(monkeypatch):
    offers = SimpleNamespace(optimizers={"sgd": 0, "adam": 2, "nadam": 2, "lamb": 2})
    testbed = SimpleNamespace(capabilities=offers)
    smallest = reruns.Shrunk(SimpleNamespace(case=make_case(optimizer="adam")), "finished")
    monkeypatch.setattr(reruns, "time", SimpleNamespace(monotonic=count().__next__))
    monkeypatch.setattr(reruns, "_still_fails", lambda *_: True)
    assert list(reruns._failing_optimizers(testbed, smallest, deadline=1)) == ["nadam"]
    assert smallest.shrinking == "cut-short"


@pytest.mark.parametrize("failing", [["adam"], ["adam", "lamb"]])
def test_a_trigger_names_only_the_optimizers_that_were_seen_to_fail(toy, failing):
    flags = ["--suite", "round-trip", "--max-ranks", 1, "--seed", 1, "--fail-fast"]
    result = toy.run(
        "run", "--system", "optimizers", *flags, TOY_LOSING_OPTIMIZERS=" ".join(failing)
    )
    (finding,) = result.findings()
    assert finding["pattern"]["trigger"]["optimizer"] == failing
