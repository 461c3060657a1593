"""When one file of a checkpoint is damaged, the restore fails with an error or is exact."""

from collections.abc import Callable
from itertools import chain, pairwise
from typing import get_args

import pytest
from hypothesis import strategies as st

from shardproof._cases.case import Case
from shardproof._cases.steps import Damage, Harm, Start
from shardproof._checks.restores import require, restore_differences
from shardproof._runner.cluster import Cluster
from shardproof._state.difference import Difference
from shardproof._strategies.histories import History
from shardproof._strategies.plans import Space, rank_counts


@st.composite
def cases(draw: st.DrawFn, space: Space) -> Case:
    history = History.begin(draw, space)
    for _ in range(2):
        history.train()
        history.save()
    again = Start(ranks=draw(st.just(history.ranks) | rank_counts(history.plan.most_ranks)))
    # Lost files and flipped bits are the commonest in life.
    harms: list[Harm] = [*get_args(Harm), "remove-shard", "flip"]
    for how in harms:
        history.damage(how)
        history.steps.append(again)
        history.roll_back(draw(st.sampled_from([None, history.saves[-1]])))
    return history.case()


def check(case: Case, cluster: Cluster) -> list[Difference]:
    places = [at for at, step in enumerate(case.steps) if isinstance(step, Damage)]
    require(places, "a step must damage a file")
    # The same restores come first on the whole files. If they fail then, the damage tells nothing.
    before, after = case.steps[: places[0]], case.steps[places[0] :]
    jobs = dict.fromkeys(pair for pair in pairwise(after) if isinstance(pair[0], Start))
    trace = cluster.play(case.model_copy(update={"steps": [*before, *chain(*jobs), *after]}))
    settings = [each.setting for each in trace.restores]
    settings += [each.difference.setting for each in trace.refusals]
    if not any(each.is_damaged for each in settings):
        cluster.comparisons.missed_because = "no restore from damaged files returned or was refused"
    return restore_differences(trace)


@pytest.mark.shardproof_suite("damage", cases, check)
def test_damage(shardproof_search: Callable[[], None]) -> None:
    shardproof_search()
