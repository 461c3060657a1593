"""The pytest plugin. It loads the rest of shardproof only when a suite is collected."""

import pytest

from shardproof._options import COMMON, SEARCH


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("shardproof")
    for name, details in (SEARCH | COMMON).items():
        group.addoption(f"--shardproof-{name}", dest=f"shardproof-{name}", **details)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "shardproof_suite(name): one of shardproof's suites")


def pytest_itemcollected(item: pytest.Item) -> None:
    plugins = item.config.pluginmanager
    if item.get_closest_marker("shardproof_suite") and not plugins.has_plugin("shardproof-session"):
        from shardproof._session import Session, settings_from

        plugins.register(Session(settings_from(item.config), narrow=True))
