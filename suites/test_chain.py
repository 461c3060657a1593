"""A chain of N, M and K ranks loses nothing: what a job restored, it can save again."""

from hypothesis import strategies as st

from shardproof.steps import Case, Restore, Start
from shardproof.strategies import filling, plans, saves, training
from shardproof.testing import Cluster, assert_kept_until_next_save, assert_restored, require, suite


@st.composite
def chains(draw: st.DrawFn) -> Case:
    plan = draw(plans(jobs=3))
    first, middle, last = (Start(ranks=ranks) for ranks in plan.ranks)
    filled = draw(filling(plan, hold_back=True))
    between = draw(training(plan)) if draw(st.booleans()) else []
    again = draw(st.just(plan.save) | saves())
    return plan.case(
        [first, *filled, plan.save, middle, Restore(), *between, again, last, Restore()]
    )


@suite("chain", chains(), share=1)
def test_chain(case: Case, cluster: Cluster) -> None:
    require(len(case.rank_counts) >= 2, "a later job must restore")
    result = cluster.run(case)
    assert_restored(result)
    assert_kept_until_next_save(result)
