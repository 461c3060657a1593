"""A chain of N, M and K ranks loses nothing: what a job restored, it can save again."""

from collections.abc import Callable

import pytest
from hypothesis import strategies as st

from shardproof._cases.case import Case
from shardproof._cases.steps import Plant, Restore, Start, Train
from shardproof._cases.strategies import Space, filling, plans, saves, training
from shardproof._engine.checks import require, restore_differences
from shardproof._engine.lab import Lab
from shardproof._state.compare import compare
from shardproof._state.difference import Difference


@st.composite
def cases(draw: st.DrawFn, space: Space) -> Case:
    plan = draw(plans(space, jobs=3))
    first, middle, last = (Start(ranks=ranks) for ranks in plan.ranks)
    filled = draw(filling(plan, hold_back=True))
    between = draw(training(plan)) if draw(st.booleans()) else []
    again = draw(st.just(plan.save) | saves())
    return plan.case(
        [first, *filled, plan.save, middle, Restore(), *between, again, last, Restore()]
    )


def check(case: Case, lab: Lab) -> list[Difference]:
    require(len(case.rank_counts) >= 2, "a later job must restore")
    trace = lab.play(case)
    later_steps = [step for _, steps in list(case.jobs())[1:] for step in steps]
    untouched = not any(isinstance(step, Plant | Train) for step in later_steps)
    differences = restore_differences(trace)
    if not differences and untouched and len(trace.restores) > 1:
        # Each link holds, but a job may still have lost something between restoring and saving.
        first, last = trace.restores[0], trace.restores[-1]
        return list(compare(first.saved, last.saved, last.setting.at("chain")))
    return differences


@pytest.mark.shardproof_suite("chain", cases, check)
def test_chain(shardproof_search: Callable[[], None]) -> None:
    shardproof_search()
