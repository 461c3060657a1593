"""What N ranks saved, M fresh ranks restore.

Every table, slot, dense weight and counter is bitwise equal, each key has one owner, and the layer
looks up the row that is stored. If training went on during the save, each row is one that existed.
A job that loads the save for evaluation, serving or a warm start gets the state that it asked for.
"""

from shardproof.steps import Case
from shardproof.strategies import round_trips
from shardproof.testing import Cluster, assert_restored, require, suite


# Round trips are the cheapest cases, and find the most.
@suite("round-trip", round_trips(several_restores=True), share=14)
def test_round_trip(case: Case, cluster: Cluster) -> None:
    require(len(case.rank_counts) >= 2, "a second job must restore")
    assert_restored(cluster.run(case))
