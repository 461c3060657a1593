"""Offers the shipped suites as one test in a user's own test file."""

from collections.abc import Callable
from typing import Any

import pytest

from shardproof._core.shipped import SUITES


def make_test(settings: dict[str, Any]) -> Callable[..., None]:
    def test(suite: str, shardproof_search: Callable[[], None]) -> None:
        shardproof_search()

    mark = pytest.mark.shardproof_suite
    suites = [pytest.param(name, marks=mark(name, settings=settings)) for name in SUITES]
    pytest.mark.parametrize("suite", suites)(test)
    return test
