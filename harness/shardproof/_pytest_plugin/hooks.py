"""pytest loads these hooks and fixtures. They import the rest only when a test needs it."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pytest

from shardproof._core.options import COMMON, PHASES, SEARCH, SUITE_ATTRIBUTE, as_argument
from shardproof._processes.outer import outer_rank
from shardproof._pytest_plugin.mpirun import quiet

if TYPE_CHECKING:
    from shardproof._pytest_plugin.cluster import FixtureCluster
    from shardproof._pytest_plugin.mpirun.world import World


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("shardproof")
    for name, details in (SEARCH | COMMON | PHASES).items():
        group.addoption(f"--shardproof-{name}", dest=f"shardproof-{name}", **as_argument(details))


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "shardproof_suite(name): a shardproof suite")
    config.addinivalue_line(
        "markers", "shardproof_mpi(min_ranks=1, hang_limit=120): runs on all ranks of mpirun"
    )
    if outer_rank() not in (None, "0"):
        config.pluginmanager.register(quiet.OutputHolder(), quiet.NAME)


def pytest_itemcollected(item: pytest.Item) -> None:
    if suite := getattr(getattr(item, "function", None), SUITE_ATTRIBUTE, None):
        item.add_marker(pytest.mark.shardproof_suite(suite.name, suite=suite))
    if item.get_closest_marker("shardproof_suite"):
        from shardproof._pytest_plugin.session import join_session

        join_session(item)
    if item.get_closest_marker("shardproof_mpi"):
        from shardproof._pytest_plugin.mpirun import mpi_session

        if not item.config.pluginmanager.has_plugin(mpi_session.NAME):
            item.config.pluginmanager.register(
                mpi_session.MpiSession(item.config), mpi_session.NAME
            )


def pytest_collection_finish(session: pytest.Session) -> None:
    is_marked = any(item.get_closest_marker("shardproof_mpi") for item in session.items)
    if session.config.getoption("shardproof-phase") and session.items and not is_marked:
        raise pytest.UsageError("--shardproof-phase needs a test with the marker shardproof_mpi")


@pytest.fixture
def shardproof_search(request: pytest.FixtureRequest) -> Callable[[], None]:
    """Searches the test's suite, and fails the test on what it finds."""
    from shardproof._pytest_plugin.session import search_for

    return search_for(request.node)


@pytest.fixture(scope="session")
def cluster(pytestconfig: pytest.Config) -> Iterator["FixtureCluster"]:
    """Gives shardproof's ranks. `cluster.run(case)` plays a case, and returns what they held."""
    from shardproof._pytest_plugin.cluster import open_cluster

    with open_cluster(pytestconfig) as opened:
        yield opened


@pytest.fixture(scope="session")
def world(pytestconfig: pytest.Config) -> "World":
    """Gives the ranks of the outer mpirun, for a test with the marker `shardproof_mpi`."""
    from shardproof._pytest_plugin.mpirun import mpi_session

    session = pytestconfig.pluginmanager.get_plugin(mpi_session.NAME)
    if not (isinstance(session, mpi_session.MpiSession) and session.world):
        pytest.fail("shardproof: a test that uses world needs the marker shardproof_mpi", False)
    return session.world
