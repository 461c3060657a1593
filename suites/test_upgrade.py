"""What one environment saved, another restores: a round trip across releases or builds."""

from hypothesis import strategies as st

from shardproof.steps import Case, Start
from shardproof.strategies import filling, plans, restores
from shardproof.testing import Cluster, assert_restored, require, suite


@st.composite
def upgrades(draw: st.DrawFn) -> Case:
    plan = draw(plans(jobs=2))
    saving, restoring = (Start(ranks=ranks) for ranks in plan.ranks)
    return plan.case([saving, *draw(filling(plan)), plan.save, restoring, draw(restores(plan))])


@suite("upgrade", upgrades(), share=8, needs=["second-environment"])
def test_upgrade(case: Case, cluster: Cluster) -> None:
    require(len(case.rank_counts) == 2, "it must have two jobs")
    assert_restored(cluster.run(case))
