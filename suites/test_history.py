"""Whatever a job goes through, each checkpoint that it keeps restores to what it held.

A checkpoint that was pruned leaves no files.
"""

from shardproof.steps import Case
from shardproof.strategies import histories
from shardproof.testing import Cluster, assert_pruned, assert_restored, require, suite


@suite("history", histories(), share=9, needs=["files"], opening="save-paths")
def test_history(case: Case, cluster: Cluster) -> None:
    actions = [step.do for step in case.steps]
    require("restore" in actions or actions.count("save") > 1, "it must restore, or save twice")
    result = cluster.run(case)
    assert_restored(result)
    assert_pruned(result)
