"""Whatever a job goes through, each checkpoint that it keeps restores to what it held.

A checkpoint that was pruned leaves no files.
"""

from collections.abc import Callable

import pytest
from hypothesis import strategies as st

from shardproof._cases.case import Case
from shardproof._cases.steps import Restore, Save
from shardproof._checks.restores import require, restore_differences
from shardproof._runner.cluster import Cluster
from shardproof._state.difference import Difference
from shardproof._strategies.histories import History
from shardproof._strategies.keys import weighted
from shardproof._strategies.plans import Space


@st.composite
def cases(draw: st.DrawFn, space: Space) -> Case:
    history = History.begin(draw, space)
    history.train()
    history.save()
    if space.is_opening:
        stay_in_one_place(history)
    else:
        wander(history)
    for save in [*history.saves[:-1], draw(st.sampled_from([None, history.saves[-1]]))]:
        history.restart(save)
    return history.case()


def stay_in_one_place(history: History) -> None:
    """What most jobs do, and what chance seldom draws: each save meets the files of the last."""
    history.train()
    history.save()
    history.train()
    if history.plan.space.capabilities.removes_rows:
        history.remove()
    history.save()


def wander(history: History) -> None:
    draw, space = history.draw, history.plan.space
    for _ in range(draw(st.sampled_from([1, 2, 2, 3])) + history.prunes):
        events = {
            "go on": 2,
            "restart": 3,
            "move": 1,
            "roll back": space.capabilities.restores_live,
        }
        event = draw(weighted(events))
        if event == "move":
            history.move()
        if event in ("restart", "move"):
            history.restart(history.any_save())
        elif event == "roll back":
            history.train()
            history.roll_back(history.any_save())
        history.train()
        if draw(weighted({False: 1, True: space.capabilities.removes_rows})):
            history.remove()
        changes = {"none": 12 if history.prunes else 4, "prefix": 3, "save path": 1, "folder": 1}
        change = draw(weighted(changes))
        if change == "prefix":
            history.change_prefix()
        elif change == "save path":
            history.change_save_path()
        elif change == "folder":
            history.change_folder()
        history.save()


def check(case: Case, cluster: Cluster) -> list[Difference]:
    restores = any(isinstance(step, Restore) for step in case.steps)
    saves = sum(isinstance(step, Save) for step in case.steps)
    require(restores or saves > 1, "it must restore, or save more than once")
    trace = cluster.play(case)
    require(trace.restores or trace.pruned or trace.failures, "it must restore or prune a save")
    return restore_differences(trace) + trace.leaks


@pytest.mark.shardproof_suite("history", cases, check)
def test_history(shardproof_search: Callable[[], None]) -> None:
    shardproof_search()
