"""The shipped suites as one test in a user's own test file."""

import runpy
from collections.abc import Callable
from typing import Any

import pytest

from shardproof._shipped import SUITES, SUITES_FOLDER


def make_test(settings: dict[str, Any]) -> Callable[..., None]:
    mark = pytest.mark.shardproof_suite
    suites = [pytest.param(name, marks=mark(name, settings=settings)) for name in SUITES]

    def test(suite: str, shardproof_search: Callable[..., None]) -> None:
        module = runpy.run_path(str(SUITES_FOLDER / f"test_{suite.replace('-', '_')}.py"))
        shardproof_search(module["cases"], module["check"])

    pytest.mark.parametrize("suite", suites)(test)
    return test
