"""A round trip holds at the size of a real table, where buffers wrap and counts grow past limits.

The ranks make the rows and leave them in files, where each one is compared.
"""

from shardproof.steps import Case
from shardproof.strategies import large_round_trips
from shardproof.testing import Cluster, assert_restored, require, suite


@suite("scale", large_round_trips(), share=1, needs=["growing-table"], opening=None)
def test_scale(case: Case, cluster: Cluster) -> None:
    require(len(case.rank_counts) == 2, "it must have two jobs")
    assert_restored(cluster.run(case))
