"""The order in which a case is cut, and what its trigger may then claim."""

import pytest

from shardproof._cases.restores import with_undamaged_restores
from shardproof._shrinking.shrink import Shrinker
from shardproof._state.difference import CheckpointFacts, Difference, Location
from shardproof.steps import Damage, Restore, Save
from simulation.trials import OFFERS, SYSTEM
from support import make_history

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


@pytest.mark.parametrize("failing", [["adam"], ["adam", "lamb"]])
def test_a_trigger_names_only_the_optimizers_that_were_seen_to_fail(toy, failing):
    flags = ["--suite", "round-trip", "--max-ranks", 1, "--seed", 1, "--fail-fast"]
    result = toy.run(
        "run", "--system", "optimizers", *flags, TOY_LOSING_OPTIMIZERS=" ".join(failing)
    )
    (finding,) = result.findings()
    assert finding["pattern"]["trigger"]["optimizer"] == failing
