"""A chain of N, M and K ranks loses nothing: what a job restored, it can save again."""

from collections.abc import Callable
from itertools import pairwise

import pytest
from hypothesis import strategies as st

from shardproof._cases.case import Case
from shardproof._cases.steps import Plant, Restore, Start, Train
from shardproof._checks.restores import misplaced_rows, require, restore_differences
from shardproof._runner.cluster import Cluster
from shardproof._state.compare import compare
from shardproof._state.difference import Difference
from shardproof._strategies.plans import Space, filling, plans, saves, training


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


def check(case: Case, cluster: Cluster) -> list[Difference]:
    require(len(case.rank_counts) >= 2, "a later job must restore")
    trace = cluster.play(case)
    later_steps = [step for _, steps in list(case.jobs())[1:] for step in steps]
    untouched = not any(isinstance(step, Plant | Train) for step in later_steps)
    differences = restore_differences(trace)
    # A job may also lose something between restoring and saving.
    for restored, next_one in pairwise(trace.restores) if untouched else ():
        left_out = misplaced_rows(differences, next_one.saved)
        held, saved = restored.actual.without(left_out), next_one.saved.without(left_out)
        differences += compare(held, saved, next_one.setting.at("chain"))
        cluster.comparisons.made["what a job saves with what it restored"] += 1
    return differences


@pytest.mark.shardproof_suite("chain", cases, check)
def test_chain(shardproof_search: Callable[[], None]) -> None:
    shardproof_search()
