"""Draws cases from a strategy, repeatably."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import hypothesis
from hypothesis.internal.conjecture import data, providers
from hypothesis.internal.constants_ast import Constants
from hypothesis.strategies import SearchStrategy

from shardproof._cases.case import Case

# Every setting that a profile could change, such as the one loaded when CI is set, is given.
_SETTINGS = hypothesis.settings(
    max_examples=2,
    phases=[hypothesis.Phase.generate],
    derandomize=False,
    database=None,
    deadline=None,
    backend="hypothesis",
    verbosity=hypothesis.Verbosity.quiet,
    suppress_health_check=list(hypothesis.HealthCheck),
)


def draw_case(strategy: SearchStrategy[Case], seed: str) -> Case:
    """The one case that belongs to `seed`.

    A Hypothesis run starts with its simplest example and goes on to near copies of earlier ones.
    With seconds to pay for each case, independent draws cover more, so each gets a run of its own.
    """
    drawn: list[Case] = []

    @hypothesis.seed(seed)
    @_SETTINGS
    @hypothesis.given(strategy)
    def keep(case: Case) -> None:
        drawn.append(case)

    with _without_local_constants():
        keep()
    # The values of this weak cache hold their keys, so it would keep a part of every run for ever.
    getattr(data, "_DRAW_CHOICE_DATA", {}).clear()
    return drawn[-1]


@contextmanager
def _without_local_constants() -> Iterator[None]:
    """Hypothesis mixes in constants from whatever local modules are loaded, and has no switch.

    A seed would then draw other cases in a checkout than in an installed wheel.
    """
    none = Constants()
    providers.CONSTANTS_CACHE.cache.clear()
    with mock.patch.object(providers, "_get_local_constants", return_value=none):
        yield
    providers.CONSTANTS_CACHE.cache.clear()
