"""A save that is cut short harms no earlier checkpoint, and leaves no mixture.

The checkpoint being written, and the one that the system calls the latest, restore to the old state
or the new, or are refused. Once the chief's save has returned, they restore to the new.
"""

from collections.abc import Callable

import pytest
from hypothesis import strategies as st

from shardproof._cases.case import Case
from shardproof._cases.steps import fault_of
from shardproof._checks.restores import require, restore_differences
from shardproof._runner.cluster import Cluster
from shardproof._state.difference import Difference
from shardproof._strategies.histories import History
from shardproof._strategies.keys import weighted
from shardproof._strategies.plans import Space


@st.composite
def cases(draw: st.DrawFn, space: Space) -> Case:
    # Ranks that must agree have more ways to fail than one rank has.
    fewest_ranks = draw(weighted({2: 3, 1: 1}))
    history = History.begin(draw, space, fewest_ranks)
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
    history.save(history.interruption())
    for save in [*history.saves, *[None] * history.tracks_latest]:
        history.restart(save)
    return history.case()


def check(case: Case, cluster: Cluster) -> list[Difference]:
    require(any(map(fault_of, case.steps)), "a save must be interrupted")
    trace = cluster.play(case)
    what = "what an interrupted save left with the old and the new state"
    if trace.strike is None:
        cluster.comparisons.miss(what, "a rank failed")
    elif trace.strike.operation is None and trace.strike.is_finished:
        cluster.comparisons.miss(what, "the save ended before the point of its fault")
    else:
        cluster.comparisons.made[what] += 1
    if trace.refusals and not trace.restores and not restores_if_whole(case, cluster):
        cluster.comparisons.missed_because = "the restore fails after a whole save too"
    # A save that was due to be pruned may be gone, but not before its successor can be restored.
    no_successor = any(not each.displaced for each in trace.refusals)
    lost = [each.difference for each in trace.refusals if each.displaced and no_successor]
    return restore_differences(trace) + lost


def restores_if_whole(case: Case, cluster: Cluster) -> bool:
    """An error is a refusal only if the fault caused it. The cluster reports any other."""
    at = next(at for at, step in enumerate(case.steps) if fault_of(step))
    whole = case.steps[at].model_copy(update={"interrupt": None})
    steps = [*case.steps[:at], whole, *case.steps[at + 1 : at + 3]]
    return not cluster.play(case.model_copy(update={"steps": steps}), counts=False).failures


@pytest.mark.shardproof_suite("interruption", cases, check)
def test_interruption(shardproof_search: Callable[[], None]) -> None:
    shardproof_search()
