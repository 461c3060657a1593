"""When one file of a checkpoint is damaged, the restore fails with an error or is exact."""

from collections.abc import Callable

import pytest
from hypothesis import strategies as st

from shardproof._cases.case import Case
from shardproof._cases.histories import History
from shardproof._cases.steps import Damage
from shardproof._cases.strategies import Space
from shardproof._engine.checks import require, restore_differences
from shardproof._engine.lab import Lab
from shardproof._state.difference import Difference


@st.composite
def cases(draw: st.DrawFn, space: Space) -> Case:
    history = History.begin(draw, space)
    history.train()
    history.save()
    history.damage()
    history.restart(draw(st.sampled_from([None, history.saves[-1]])))
    return history.case()


def check(case: Case, lab: Lab) -> list[Difference]:
    places = [at for at, step in enumerate(case.steps) if isinstance(step, Damage)]
    require(places, "a step must damage a file")
    # The same restores come first on the whole files. If they fail then, the damage tells nothing.
    steps, at = case.steps, places[0]
    trace = lab.play(
        case.model_copy(update={"steps": [*steps[:at], *steps[at + 1 :], *steps[at:]]})
    )
    return [
        each.model_copy(update={"kind": "silent-damage"}) if each.setting.is_damaged else each
        for each in restore_differences(trace)
    ]


@pytest.mark.shardproof_suite("damage")
def test_damage(shardproof_search: Callable[..., None]) -> None:
    shardproof_search(cases, check)
