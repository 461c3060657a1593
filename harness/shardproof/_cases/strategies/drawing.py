"""Draws cases from a strategy, repeatably."""

import random
from typing import TypeVar

import hypothesis
from hypothesis.strategies import SearchStrategy

from shardproof._cases.case import Case
from shardproof._cases.strategies.space import Space, drawing_from
from shardproof._cases.support import unsupported
from shardproof._core.errors import UsageError

T = TypeVar("T")

_TRIES = 200
_BYTES_A_TRY = 8192
# Every setting that a profile could change, such as the one loaded when CI is set, is given.
_SETTINGS = hypothesis.settings(database=None, verbosity=hypothesis.Verbosity.quiet)


def draw_case(strategy: SearchStrategy[Case], space: Space, seed: str) -> Case:
    """Draws the one case that belongs to `seed`. The strategy may be a user's."""
    try:
        with drawing_from(space):
            case = draw(strategy, seed)
    except Exception as error:
        raise UsageError(f"the {space.suite} suite cannot draw a case: {error}") from None
    if not isinstance(case, Case):
        raise UsageError(f"the {space.suite} suite drew a {type(case).__name__}, not a Case")
    if problem := unsupported(case, space.capabilities):
        raise UsageError(f"the {space.suite} suite drew a case that cannot run: {problem}")
    return case.model_copy(update={"system": space.system, "suite": space.suite})


def draw(strategy: SearchStrategy[T], seed: str) -> T:
    """Draws a value that depends on the seed alone.

    An ordinary Hypothesis run starts with its simplest example, and goes on to near copies of
    earlier ones. With seconds to pay for each case, independent draws cover more.
    """
    drawn: list[T] = []

    @_SETTINGS
    @hypothesis.given(strategy)
    def keep(value: T) -> None:
        drawn.append(value)

    source = random.Random(seed)
    for _ in range(_TRIES):
        keep.hypothesis.fuzz_one_input(source.randbytes(_BYTES_A_TRY))  # type: ignore[attr-defined]
        if drawn:
            return drawn[0]
    raise ValueError(f"its strategy rejected {_TRIES} draws in a row, or draws too much data")
