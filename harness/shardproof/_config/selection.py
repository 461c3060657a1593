"""Chooses the suites that a run or a replay plays."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardproof._cases.case import Case
from shardproof._config.suites import Suite, find_suites, in_order, names_a_file, shipped_suites
from shardproof._core.errors import UsageError
from shardproof._core.shipped import SUITES


def choose_suites(
    flags: Mapping[str, Any], is_typed: bool, upgrades: bool, collected: Sequence[Suite] | None
) -> list[Suite]:
    """`is_typed` says that --suite was on the command line, and not in the project's settings."""
    if collected is not None and not collected:
        return []
    by_name = {each.name: each for each in collected or ()}
    named = [
        suite
        for text in flags["suite"] or ()
        for suite in ([by_name[text.lower()]] if text.lower() in by_name else find_suites(text))
    ]
    if flags["every-point"]:
        named += [each for each in shipped_suites() if each.interrupts]
    if named:
        _check_environments(named, upgrades)
    usual = [each for each in shipped_suites() if each.upgrades == upgrades and not each.is_large]
    chosen = named or (usual[:1] if flags["quick"] else usual)
    if collected is None:
        return in_order(chosen)
    for each in named if is_typed else ():
        if each.source and each.name not in by_name:
            raise UsageError(f"pytest has not collected the suite {each.source}")
    # The user's own suites are ordinary tests, so they run unless the command line names others.
    own = [x for x in collected if x.name not in SUITES and (upgrades or not x.upgrades)]
    wanted = [by_name[each.name] for each in chosen if each.name in by_name]
    return in_order(wanted if is_typed else wanted + own)


def suite_of_case(
    case: Case, typed: Sequence[str] | None, stored: Sequence[str] | None, upgrades: bool
) -> Suite:
    """A case file names its suite, but only the user can say which file has that suite's code."""
    texts = typed or ([case.suite] if case.suite in SUITES else filter(names_a_file, stored or ()))
    found = [suite for text in texts for suite in find_suites(text)]
    fitting = [x for x in found if x.name == case.suite or (typed and len(found) == 1)]
    if not fitting:
        raise UsageError(
            f"the case's suite {case.suite!r} is none of {', '.join(SUITES)}; "
            "if it is yours, give its code with --suite FILE:NAME"
        )
    _check_environments(fitting[:1], upgrades)
    return fitting[0]


def _check_environments(suites: Sequence[Suite], upgrades: bool) -> None:
    if any(each.upgrades for each in suites) != upgrades:
        raise UsageError("the upgrade suite, and no other, needs --restore-env or --restore-python")
