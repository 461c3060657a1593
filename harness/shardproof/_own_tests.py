"""The shipped suites as one test in a user's own test file."""

import runpy
from collections.abc import Callable
from typing import Any

import pytest

from shardproof._shipped import SUITES, SUITES_FOLDER


def make_test(settings: dict[str, Any]) -> Callable[..., None]:
    def test(suite: str, shardproof_search: Callable[[], None]) -> None:
        shardproof_search()

    suites = [pytest.param(name, marks=_mark(name, settings)) for name in SUITES]
    pytest.mark.parametrize("suite", suites)(test)
    return test


def _mark(name: str, settings: dict[str, Any]) -> pytest.MarkDecorator:
    suite = runpy.run_path(str(SUITES_FOLDER / f"test_{name.replace('-', '_')}.py"))
    return pytest.mark.shardproof_suite(name, suite["cases"], suite["check"], settings=settings)
