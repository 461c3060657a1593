"""The space of what may be drawn is given by the system's capabilities and the run's limits."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from shardproof._core.capabilities import Capabilities
from shardproof._core.options import DEFAULT_MAX_RANKS, DEFAULT_SYSTEM
from shardproof._core.registry import all_systems
from shardproof._core.shipped import SUITES

OPENING_RANKS = 3  # The opening cases have every pair of rank counts up to this.
UNNAMED_SUITE = "own"  # Of a case that is drawn for an ordinary `@given` test.


@dataclass(frozen=True)
class Space:
    system: str
    capabilities: Capabilities
    suite: str
    max_ranks: int
    environments: tuple[str, str] | None = None
    rows: int = 1  # Of a table that the ranks fill themselves.
    # A run's opening cases fix some of the choices:
    first_ranks: tuple[int, ...] = ()
    one_restore: bool = False  # For a case whose jobs are slow.
    wide: bool = False
    long: bool = False
    many_tables: bool = False
    many_ranks: bool = False
    save_path: str | None = None

    @property
    def is_opening(self) -> bool:
        """An opening case is ordinary and has enough keys, so that its rank pair is tested."""
        return bool(self.first_ranks)

    def excludes(self, chosen: Mapping[str, object]) -> bool:
        """A user's suite may compare anything, so it avoids what any shipped suite must avoid."""
        suites = [self.suite] if self.suite in SUITES else SUITES
        chosen = {**self.capabilities.fixed_options, **chosen}
        return any(self.capabilities.excludes({**chosen, "suite": each}) for each in suites)


_current: ContextVar[Space] = ContextVar("space")


@contextmanager
def drawing_from(space: Space) -> Iterator[None]:
    """Strategies read the space as they draw, so that one strategy serves every system."""
    token = _current.set(space)
    try:
        yield
    finally:
        _current.reset(token)


def current_space() -> Space:
    if space := _current.get(None):
        return space
    capabilities = all_systems()[DEFAULT_SYSTEM].capabilities
    return Space(DEFAULT_SYSTEM, capabilities, UNNAMED_SUITE, DEFAULT_MAX_RANKS)
