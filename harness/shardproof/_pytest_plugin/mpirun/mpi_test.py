"""Calls one test with the marker `shardproof_mpi` on all ranks."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any, NamedTuple

import hypothesis
import pytest

from shardproof._core.errors import UsageError
from shardproof._pytest_plugin.mpirun.examples import SharedTest, described
from shardproof._pytest_plugin.mpirun.phases import StoredTest
from shardproof._pytest_plugin.mpirun.ranks import OuterRanks
from shardproof._pytest_plugin.mpirun.world import World

MARKER = "shardproof_mpi"


class Marker(NamedTuple):
    min_ranks: float
    hang_limit: float
    problem: str | None = None

    @classmethod
    def of(cls, item: pytest.Item, hang_limit: float) -> "Marker":
        mark = item.get_closest_marker(MARKER)
        assert mark
        values = {"min_ranks": 1, "hang_limit": hang_limit, **mark.kwargs}
        are_numbers = all(isinstance(x, int | float) and 0 < x < 1e6 for x in values.values())
        if mark.args or len(values) > 2 or not are_numbers:
            problem = f"{MARKER} takes min_ranks=N and hang_limit=SECONDS, both above 0"
            return cls(1, hang_limit, problem)
        # pytest calls a unittest method in a way that leaves no place to keep the ranks in step.
        if type(item) is not pytest.Function or inspect.iscoroutinefunction(item.obj):
            return cls(1, hang_limit, f"{MARKER} is for plain test functions and methods")
        return cls(values["min_ranks"], values["hang_limit"])

    def require(self, size: int) -> None:
        if self.problem:
            pytest.fail(f"shardproof: {self.problem}", pytrace=False)
        if size < self.min_ranks:
            pytest.skip(f"it needs mpirun -np {self.min_ranks:g} or more, and has {size} rank(s)")


def call_on_all_ranks(
    item: pytest.Function,
    ranks: OuterRanks,
    world: World,
    hang_limit: float,
    phase: str | None,
    phase_folder: Path,
) -> int:
    """Returns the number of examples that the phase stored or restored."""
    __tracebackhide__ = True
    parameters = inspect.signature(item.obj).parameters
    fixtures = {name: value for name, value in item.funcargs.items() if name in parameters}
    is_property = hypothesis.is_hypothesis_test(item.obj)
    function = item.obj.hypothesis.inner_test if is_property else item.obj
    instance = [item.instance] if is_property and inspect.ismethod(item.obj) else []
    body = partial(function, *instance, **fixtures)
    stored = StoredTest(phase_folder, item.nodeid)
    test = SharedTest(item.nodeid, body, is_property, hang_limit, ranks, world, phase, stored)
    if ranks.rank:
        test.follow()
        return 0
    try:
        if phase == "restore":
            return _replay(test)
        if phase:
            stored.begin(ranks.size)
        if is_property:
            _draw_examples(item, fixtures, test)
        else:
            test.lead({})
        return stored.finish(ranks.size) if phase else 0
    except UsageError as error:
        raise pytest.fail.Exception(f"shardproof: {error}", pytrace=False) from None
    finally:
        test.dismiss()


def _draw_examples(item: pytest.Function, fixtures: dict[str, Any], test: SharedTest) -> None:
    __tracebackhide__ = True
    given_test = item.obj
    # A method's `self` is a parameter of the function that the bound method lacks.
    own = inspect.signature(item.function).parameters
    inner_test: Callable[..., object] = given_test.hypothesis.inner_test

    @wraps(inner_test)
    def on_all_ranks(*_: object, **arguments: Any) -> None:
        __tracebackhide__ = True
        test.lead({k: v for k, v in arguments.items() if k not in own})

    given_test.hypothesis.inner_test = on_all_ranks
    try:
        given_test(**fixtures)
    finally:
        given_test.hypothesis.inner_test = inner_test


def _replay(test: SharedTest) -> int:
    __tracebackhide__ = True
    numbers = test.stored.numbers()
    if not numbers:
        pytest.skip("in the save phase it did not set world.expected")
    for number in numbers:
        drawn, _ = test.stored.load(number)
        print(f"Restoring {test.stored.folder_of(number)}, {described(drawn)}")
        test.lead(drawn, number)
    return len(numbers)
