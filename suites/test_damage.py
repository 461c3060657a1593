"""When one file of a checkpoint is damaged, the restore fails with an error or is exact.

The job that meets the last damage goes on, and its next save into the same folder restores.
"""

from typing import get_args

from hypothesis import strategies as st

from shardproof.steps import Case, Damage, Harm, Start
from shardproof.strategies import History, rank_counts
from shardproof.testing import Cluster, assert_restored, require, suite

# Lost files and flipped bits are the commonest in life, so they come twice.
HARMS: list[Harm] = [*get_args(Harm), "remove-shard", "flip"]


@st.composite
def damaged_checkpoints(draw: st.DrawFn) -> Case:
    history = History(draw)
    for _ in range(2):
        history.train()
        history.save()
    fresh_job = Start(ranks=draw(st.just(history.ranks) | rank_counts(history.plan.most_ranks)))
    for harm in draw(st.permutations(HARMS)):
        history.damage(harm)
        history.steps.append(fresh_job)
        history.roll_back(draw(st.sampled_from([None, history.saves[-1]])))
    history.train()
    history.save()
    history.resume()
    return history.case()


@suite("damage", damaged_checkpoints(), share=4, needs=["files"], opening=None)
def test_damage(case: Case, cluster: Cluster) -> None:
    require(any(isinstance(step, Damage) for step in case.steps), "a step must damage a file")
    assert_restored(cluster.run(case))
