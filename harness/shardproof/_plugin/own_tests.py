"""The shipped suites as one test in a user's own test file."""

from collections.abc import Callable
from typing import Any

import pytest

from shardproof._core.shipped import SUITES
from shardproof._search.search import shipped_suite


def make_test(settings: dict[str, Any]) -> Callable[..., None]:
    def test(suite: str, shardproof_search: Callable[[], None]) -> None:
        shardproof_search()

    suites = [pytest.param(name, marks=_mark(name, settings)) for name in SUITES]
    pytest.mark.parametrize("suite", suites)(test)
    return test


def _mark(name: str, settings: dict[str, Any]) -> pytest.MarkDecorator:
    return pytest.mark.shardproof_suite(name, *shipped_suite(name), settings=settings)
