"""What one environment saved, another restores: a round trip across releases or builds."""

from collections.abc import Callable

import pytest
from hypothesis import strategies as st

from shardproof._cases.case import Case
from shardproof._cases.steps import Start
from shardproof._checks.restores import require, restore_differences
from shardproof._runner.cluster import Cluster
from shardproof._state.difference import Difference
from shardproof._strategies.plans import Space, filling, plans, restores


@st.composite
def cases(draw: st.DrawFn, space: Space) -> Case:
    plan = draw(plans(space, jobs=2))
    saving, restoring = (Start(ranks=ranks) for ranks in plan.ranks)
    return plan.case([saving, *draw(filling(plan)), plan.save, restoring, draw(restores(plan))])


def check(case: Case, cluster: Cluster) -> list[Difference]:
    require(len(case.rank_counts) == 2, "it must have two jobs")
    return restore_differences(cluster.play(case))


@pytest.mark.shardproof_suite("upgrade", cases, check)
def test_upgrade(shardproof_search: Callable[[], None]) -> None:
    shardproof_search()
