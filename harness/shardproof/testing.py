"""The decorators and assertions with which properties are written."""

import re
from collections.abc import Callable, Iterable
from typing import Any, Protocol, get_args

import hypothesis
from hypothesis.strategies import SearchStrategy

from shardproof._assertions.assertions import (
    assert_kept_until_next_save,
    assert_pruned,
    assert_restored,
    assert_same_state,
    assert_trains_alike,
    require,
)
from shardproof._assertions.examination import Result
from shardproof._cases.case import Case
from shardproof._config.suites import Need, Opening, Suite
from shardproof._core.options import SUITE_ATTRIBUTE
from shardproof._play.history import Restored, Saved
from shardproof._pytest_plugin.mpirun.world import World
from shardproof._state.snapshot import Snapshot

__all__ = [
    "Cluster",
    "Restored",
    "Result",
    "Saved",
    "Snapshot",
    "World",
    "assert_kept_until_next_save",
    "assert_pruned",
    "assert_restored",
    "assert_same_state",
    "assert_trains_alike",
    "require",
    "slow",
    "suite",
]


class Cluster(Protocol):
    """The type of a suite's `cluster` argument, and of the pytest fixture of that name."""

    def run(self, case: Case) -> Result:
        """Plays the case on real ranks, and returns what they saved and restored.

        A rank that crashes or hangs fails the test, whatever the test goes on to assert.
        """


slow = hypothesis.settings(
    max_examples=10,
    deadline=None,
    report_multiple_bugs=False,
    phases=[each for each in hypothesis.Phase if each != hypothesis.Phase.explain],
    suppress_health_check=list(hypothesis.HealthCheck),
)
"""Hypothesis settings for a test whose examples take seconds: 10 examples and no deadline.

Put `@slow` above `@given`. For more examples, write `@settings(slow, max_examples=50)` instead.
"""


def suite(
    name: str,
    cases: SearchStrategy[Case],
    *,
    share: int = 5,
    needs: Iterable[Need] = (),
    opening: Opening | None = "rank-pairs",
) -> Callable[[Callable[[Case, Cluster], object]], Callable[..., None]]:
    """Makes a suite of a function that takes `case` and `cluster`. The result is a pytest test.

    shardproof draws from `cases` for the suite's part of the budget, shrinks and confirms each
    failure, matches it against the ledger, and writes the report. `name` is made of lower-case
    letters, digits and hyphens. `share` is the suite's weight when the budget is divided.

    `needs` lists what the suite cannot run without: a system that describes its `files`, a way
    to cause `interruptions`, a `growing-table`, or a `second-environment`. `opening` chooses the
    fixed cases that come first: one for each of the small `rank-pairs`, one for each of the
    `save-paths`, or none.
    """
    needs = frozenset(needs)
    if not (
        isinstance(name, str) and re.fullmatch("[a-z0-9][a-z0-9-]{0,59}", name := name.lower())
    ):
        raise ValueError(
            f"a suite's name has up to 60 letters, digits and hyphens, unlike {name!r}"
        )
    if not isinstance(cases, SearchStrategy):
        raise TypeError(f"the suite {name} needs a strategy, such as round_trips(), not {cases!r}")
    if not needs <= set(get_args(Need)) or opening not in (None, *get_args(Opening)) or share < 1:
        raise ValueError(
            f"the suite {name} may need {get_args(Need)}, may open with {get_args(Opening)} or "
            "None, and must have a share of 1 or more"
        )

    def decorate(body: Callable[[Case, Cluster], object]) -> Callable[..., None]:
        def test(shardproof_search: Callable[[], None]) -> None:
            shardproof_search()

        # Not `functools.wraps`, after which pytest would look for fixtures named like the body's.
        own: dict[str, Any] = vars(body) | {
            SUITE_ATTRIBUTE: Suite(name, cases, body, share, frozenset(needs), opening)
        }
        vars(test).update(own)
        for attribute in "__name__", "__qualname__", "__module__", "__doc__":
            setattr(test, attribute, getattr(body, attribute))
        return test

    return decorate
