"""Saving changes nothing in the job that saves: not its state, and not how it trains on."""

from collections.abc import Callable

import pytest
from hypothesis import strategies as st

from shardproof._cases.case import Case
from shardproof._cases.steps import Start
from shardproof._checks.restores import TRAINING, divergence, require
from shardproof._runner.cluster import Cluster
from shardproof._state.compare import compare
from shardproof._state.difference import Difference
from shardproof._strategies.plans import Space, filling, plans, training


@st.composite
def cases(draw: st.DrawFn, space: Space) -> Case:
    plan = draw(plans(space, jobs=1))
    steps = [Start(ranks=plan.ranks[0]), *draw(filling(plan, hold_back=True))]
    for _ in range(draw(st.sampled_from([1, 2]))):
        steps += [plan.save, *draw(training(plan))]
    return plan.case(steps)


def check(case: Case, cluster: Cluster) -> list[Difference]:
    require(len(case.rank_counts) == 1, "it must have one job")
    trace = cluster.play(case)
    changes = [
        each for save in trace.saves for each in compare(save.before, save.after, save.setting)
    ]
    cluster.comparisons.made["a job after a save with the job before it"] += len(trace.saves)
    if changes or not trace.saves:
        cluster.comparisons.miss(
            TRAINING, "a save changed the job" if changes else "the save failed"
        )
        return changes
    return divergence(case, trace, cluster, trace.saves[0].setting.at("train"))


@pytest.mark.shardproof_suite("save-is-harmless", cases, check)
def test_save_is_harmless(shardproof_search: Callable[[], None]) -> None:
    shardproof_search()
