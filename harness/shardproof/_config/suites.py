"""A suite is a strategy that draws cases, and a function that asserts what must hold of each."""

import re
import runpy
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from shardproof._cases.case import Case
from shardproof._core.capabilities import System
from shardproof._core.errors import UsageError
from shardproof._core.options import SUITE_ATTRIBUTE
from shardproof._core.shipped import SUITES, SUITES_FOLDER
from shardproof._processes.preload import NEEDS_COMPILER, find_compiler

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

Need = Literal["files", "interruptions", "growing-table", "second-environment"]
Opening = Literal["rank-pairs", "save-paths"]


@dataclass(frozen=True, eq=False)
class Suite:
    name: str
    cases: "SearchStrategy[Case]"
    body: Callable[[Case, Any], object]
    share: int
    needs: frozenset[Need]
    opening: Opening | None
    source: str | None = None  # FILE:NAME, unless it is a shipped one.

    @property
    def is_large(self) -> bool:
        return "growing-table" in self.needs

    @property
    def upgrades(self) -> bool:
        return "second-environment" in self.needs

    @property
    def interrupts(self) -> bool:
        return "interruptions" in self.needs


@cache
def shipped_suite(name: str) -> Suite:
    (suite,) = _suites_in(SUITES_FOLDER / f"test_{name.replace('-', '_')}.py").values()
    return suite


def shipped_suites() -> list[Suite]:
    return list(map(shipped_suite, SUITES))


def plainest_suite() -> Suite:
    """Returns the round trip. A fault that it shows too is reported as its own."""
    return shipped_suite(SUITES[0])


def names_a_file(text: str) -> bool:
    return bool(re.search(r"\.py(:|$)", text, re.IGNORECASE))


def find_suites(text: str) -> list[Suite]:
    """`text` is a shipped suite's name, FILE:NAME, or FILE for all of a file's suites."""
    if not names_a_file(text):
        if text.lower() not in SUITES:
            known = ", ".join(SUITES)
            raise UsageError(f"unknown suite {text!r}; choose from {known}, or give FILE:NAME")
        return [shipped_suite(text.lower())]
    file, _, name = (text, "", "") if text.lower().endswith(".py") else text.rpartition(":")
    found = _load(Path(file.removesuffix(":")).expanduser())  # pytest writes two colons.
    chosen = [
        replace(suite, source=f"{file.removesuffix(':')}:{function}")
        for function, suite in found.items()
        if name.lower() in ("", function.lower(), suite.name)
    ]
    if not chosen:
        have = ", ".join(each.name for each in found.values()) or "no function with @suite"
        wanted = f"suite {name!r}" if name else "suite"
        raise UsageError(f"{file} has no {wanted}; it has {have}")
    return chosen


def in_order(suites: Iterable[Suite]) -> list[Suite]:
    """Lists each suite once: the shipped ones as they are reported, and then the user's."""
    by_name: dict[str, Suite] = {}
    for suite in suites:
        if by_name.setdefault(suite.name, suite).source != suite.source:
            raise UsageError(f"two suites have the name {suite.name!r}")
    return [by_name[name] for name in dict.fromkeys([*SUITES, *by_name]) if name in by_name]


def obstacle(suite: Suite, system: System, spans_hosts: bool = False) -> str | None:
    """Says why the suite cannot run on the system, if it cannot."""
    capabilities = system.capabilities
    if suite.needs & {"files", "interruptions"} and capabilities.storage is None:
        return f"{system.name} does not describe its files"
    can_grow = capabilities.own_tables is None and not capabilities.fixed_size
    if suite.is_large and not (can_grow and "int64" in capabilities.row_dtypes):
        return f"{system.name} cannot make a table that grows, with int64 keys"
    if reason := capabilities.excludes({**capabilities.fixed_options, "suite": suite.name}):
        return reason
    return obstacle_to_interrupting(spans_hosts) if suite.interrupts else None


def obstacle_to_interrupting(spans_hosts: bool) -> str | None:
    if spans_hosts:
        return "it must watch every rank, and the launcher names other hosts"
    return None if find_compiler() else f"it {NEEDS_COMPILER}"


def _load(file: Path) -> dict[str, Suite]:
    if not file.is_file():
        raise UsageError(f"cannot load the suites of {file}: there is no such file")
    sys.path.append(str(file.absolute().parent))  # As under pytest, it may import its neighbours.
    try:
        return _suites_in(file)
    except (Exception, SystemExit) as error:  # It is the user's code.
        raise UsageError(f"cannot load the suites of {file}: {error!r}") from None


def _suites_in(file: Path) -> dict[str, Suite]:
    """Returns the file's suites, by the name of each one's function."""
    values = runpy.run_path(str(file), run_name=file.stem)
    found = {name: getattr(value, SUITE_ATTRIBUTE, None) for name, value in values.items()}
    return {name: suite for name, suite in found.items() if isinstance(suite, Suite)}
