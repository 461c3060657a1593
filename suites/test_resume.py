"""Training on after a restore equals a run that never stopped.

This sees state that no snapshot lists, and slots that are restored only at the first step.
"""

from hypothesis import strategies as st

from shardproof.steps import Case, Start
from shardproof.strategies import filling, plans, probes, restores, training
from shardproof.testing import Cluster, assert_restored, assert_trains_alike, require, suite


@st.composite
def resumed_jobs(draw: st.DrawFn) -> Case:
    plan = draw(plans(jobs=2))
    saving, restoring = plan.ranks
    restoring = restoring if plan.can_probe else saving
    before = [Start(ranks=saving), *draw(filling(plan, hold_back=True)), plan.save]
    after = draw(training(plan) if saving == restoring else probes(plan))
    restore = draw(restores(plan, trains_on=True))
    return plan.case([*before, Start(ranks=restoring), restore, *after])


@suite("resume", resumed_jobs(), share=7)
def test_resume(case: Case, cluster: Cluster) -> None:
    require(len(case.rank_counts) == 2, "it must have two jobs")
    result = cluster.run(case)
    assert_restored(result)
    assert_trains_alike(result)
