"""A save that is cut short harms no earlier checkpoint, and leaves no mixture.

The checkpoint being written, and the one that the system calls the latest, restore to the old state
or the new, or are refused. Once the chief's save has returned, they restore to the new. A job that
resumes from what is there can save into the same folder again, and that save restores.
"""

from hypothesis import strategies as st

from shardproof.steps import Case, Save
from shardproof.strategies import History, weighted
from shardproof.testing import Cluster, assert_restored, require, suite


@st.composite
def interrupted_saves(draw: st.DrawFn) -> Case:
    # Ranks that must agree have more ways to fail than one rank has.
    fewest_ranks = draw(weighted({2: 3, 1: 1}))
    history = History(draw, fewest_ranks)
    history.train()
    # A job's first save behaves unlike its later ones, whether or not an earlier job saved.
    before = draw(weighted({"nothing": 4, "a save": 3, "a job": 1, "a job that went further": 1}))
    if before != "nothing":
        history.save()
        if before == "a job that went further":  # Its last save has the number that comes next.
            history.train()
            history.save()
        if before != "a save":
            history.restart(history.saves[0], fewest_ranks)
        history.train()
    unchecked = 0
    for interrupted in [True, *draw(st.sampled_from([[False], [False], [True, False]]))]:
        if unchecked:
            history.train()
        history.save(interrupted)
        # The last save is restored by the job that resumes, unless that asks for the latest.
        for save in history.saves[unchecked : None if history.tracks_latest else -1]:
            history.restart(save)
        history.resume(fewest_ranks if interrupted else 1)
        unchecked = max(1, len(history.saves) - 1)
    return history.case()


@suite("interruption", interrupted_saves(), needs=["interruptions"], opening=None)
def test_interruption(case: Case, cluster: Cluster) -> None:
    is_interrupted = any(isinstance(step, Save) and step.interrupt for step in case.steps)
    require(is_interrupted, "a save must be interrupted")
    assert_restored(cluster.run(case))
