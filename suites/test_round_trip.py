"""What N ranks saved, M fresh ranks restore.

Every table, slot, dense weight and counter is bitwise equal, each key has one owner, and the layer
looks up the row that is stored. If training went on during the save, each row is one that existed.
"""

from collections.abc import Callable

import pytest
from hypothesis import strategies as st

from shardproof._cases.case import Case
from shardproof._cases.steps import Restore, Start
from shardproof._checks.restores import require, restore_differences
from shardproof._core.capabilities import fits
from shardproof._runner.cluster import Cluster
from shardproof._state.difference import Difference
from shardproof._strategies.plans import Space, filling, plans, restores, training


@st.composite
def cases(draw: st.DrawFn, space: Space) -> Case:
    plan = draw(plans(space, jobs=2))
    saving, restoring = plan.ranks
    steps = [Start(ranks=saving), *draw(filling(plan)), plan.save]
    if draw(st.sampled_from([False, False, True])):  # A job's later saves behave unlike its first.
        steps += [*draw(training(plan)), plan.save]
    if fits(space.capabilities.saves_while_training, plan.model.options) and draw(st.booleans()):
        steps[-1] = plan.save.model_copy(update={"while_training": True})
    restore = Restore() if space.is_opening else draw(restores(plan))
    return plan.case([*steps, Start(ranks=restoring), restore])


def check(case: Case, cluster: Cluster) -> list[Difference]:
    require(len(case.rank_counts) >= 2, "a second job must restore")
    return restore_differences(cluster.play(case))


@pytest.mark.shardproof_suite("round-trip", cases, check)
def test_round_trip(shardproof_search: Callable[[], None]) -> None:
    shardproof_search()
