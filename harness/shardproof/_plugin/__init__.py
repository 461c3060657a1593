"""The pytest plugin. It loads the rest of shardproof only when a suite is collected."""

from collections.abc import Callable
from typing import Any

import pytest

from shardproof._core.options import COMMON, SEARCH, as_argument


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("shardproof")
    for name, details in (SEARCH | COMMON).items():
        group.addoption(f"--shardproof-{name}", dest=f"shardproof-{name}", **as_argument(details))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "shardproof_suite(name, cases, check): a shardproof suite")


def pytest_itemcollected(item: pytest.Item) -> None:
    if item.get_closest_marker("shardproof_suite"):
        from shardproof._plugin.session import join_session

        join_session(item)


@pytest.fixture
def shardproof_search(request: pytest.FixtureRequest) -> Callable[..., Any]:
    """Has the run search, if it has not yet, and fails the test on what its suite found."""
    from shardproof._plugin.session import search_for

    return search_for(request.node)
