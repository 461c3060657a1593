"""Training on after a restore equals a run that never stopped.

This sees state that no snapshot lists, and slots that are restored only at the first step.
"""

from collections.abc import Callable

import pytest
from hypothesis import strategies as st

from shardproof._cases.case import Case
from shardproof._cases.steps import Start, Train
from shardproof._cases.strategies import Space, filling, plans, probes, restores, training
from shardproof._engine.checks import divergence, require, restore_differences
from shardproof._engine.lab import Lab
from shardproof._state.difference import Difference


@st.composite
def cases(draw: st.DrawFn, space: Space) -> Case:
    plan = draw(plans(space, jobs=2))
    saving, restoring = plan.ranks
    restoring = saving if space.offers.own_tables else restoring  # Its batches are no probes.
    before = [Start(ranks=saving), *draw(filling(plan, hold_back=True)), plan.save]
    after = draw(training(plan) if saving == restoring else probes(plan))
    restore = draw(restores(plan, trains_on=True))
    return plan.case([*before, Start(ranks=restoring), restore, *after])


def check(case: Case, lab: Lab) -> list[Difference]:
    require(len(case.rank_counts) == 2, "it must have two jobs")
    (saving, _), (restoring, steps) = case.jobs()
    resumed = [step for step in steps if isinstance(step, Train)]
    require(resumed, "the second job must train")
    require(
        saving == restoring or all(step.is_probe for step in resumed),
        'at another rank count, each step must have the feed "first" and one key a table at most',
    )
    trace = lab.play(case)
    # Training diverges from a restore that is already wrong, which would be the same news twice.
    if (differences := restore_differences(trace)) or not trace.restores:
        return differences
    return divergence(case, trace, lab, trace.restores[0].setting.at("resume"))


@pytest.mark.shardproof_suite("resume", cases, check)
def test_resume(shardproof_search: Callable[[], None]) -> None:
    shardproof_search()
