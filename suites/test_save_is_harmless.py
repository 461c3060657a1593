"""Saving changes nothing in the job that saves: not its state, and not how it trains on."""

from hypothesis import strategies as st

from shardproof.steps import Case, Save, Start
from shardproof.strategies import filling, plans, training
from shardproof.testing import Cluster, assert_same_state, assert_trains_alike, require, suite


@st.composite
def jobs_that_save_and_go_on(draw: st.DrawFn) -> Case:
    plan = draw(plans(jobs=1))
    steps = [Start(ranks=plan.ranks[0]), *draw(filling(plan, hold_back=True))]
    for _ in range(draw(st.sampled_from([1, 2]))):
        steps += [plan.save, *draw(training(plan))]
    return plan.case(steps)


@suite("save-is-harmless", jobs_that_save_and_go_on(), share=1)
def test_save_is_harmless(case: Case, cluster: Cluster) -> None:
    require(len(case.rank_counts) == 1, "it must have one job")
    overlaps = any(isinstance(step, Save) and step.while_training for step in case.steps)
    require(not overlaps, "no step may overlap a save")
    result = cluster.run(case)
    for save in result.saves:
        assert_same_state(save.before, save.after, at=save)
    assert_trains_alike(result)
