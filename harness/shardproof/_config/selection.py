"""Chooses what a run or a replay plays: its suites, its options, and a model's system."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from shardproof._cases.case import Case
from shardproof._config.suites import Suite, find_suites, in_order, names_a_file, shipped_suites
from shardproof._core.capabilities import Choices, OptionValue, System
from shardproof._core.errors import UsageError
from shardproof._core.shipped import SUITES


def choose_suites(
    flags: Mapping[str, Any], is_typed: bool, upgrades: bool, collected: Sequence[Suite] | None
) -> list[Suite]:
    """`is_typed` says that --suite was on the command line, and not in the project's settings."""
    has_base = bool(flags["against"])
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
    if named and not has_base:
        _check_environments(named, upgrades)
    usual = [each for each in shipped_suites() if each.upgrades == upgrades and not each.is_large]
    chosen = named or (usual[:1] if flags["quick"] else usual)
    if has_base and not named:
        chosen += [each for each in shipped_suites() if each.upgrades]
    if collected is None:
        return in_order(chosen)
    for each in named if is_typed else ():
        if each.source and each.name not in by_name:
            raise UsageError(f"pytest has not collected the suite {each.source}")
    # The user's own suites are ordinary tests, so they run unless the command line names others.
    own = [
        x for x in collected if x.name not in SUITES and (upgrades or has_base or not x.upgrades)
    ]
    wanted = [by_name[each.name] for each in chosen if each.name in by_name]
    return in_order(wanted if is_typed else wanted + own)


def suite_of_case(
    case: Case, typed: Sequence[str] | None, stored: Sequence[str] | None, upgrades: bool | None
) -> Suite:
    """A case file names its suite, but only the user can say which file has that suite's code.

    `upgrades` says whether there is an environment to restore in. It is None if any suite will do.
    """
    texts = typed or ([case.suite] if case.suite in SUITES else filter(names_a_file, stored or ()))
    found = [suite for text in texts for suite in find_suites(text)]
    fitting = [x for x in found if x.name == case.suite or (typed and len(found) == 1)]
    if not fitting:
        raise UsageError(
            f"the case's suite {case.suite!r} is none of {', '.join(SUITES)}; "
            "if it is yours, give its code with --suite FILE:NAME"
        )
    if upgrades is not None:
        _check_environments(fitting[:1], upgrades)
    return fitting[0]


def _check_environments(suites: Sequence[Suite], upgrades: bool) -> None:
    if any(each.upgrades for each in suites) != upgrades:
        raise UsageError("the upgrade suite, and no other, needs --restore-env or --restore-python")


def chosen_options(texts: Sequence[str], system: System) -> Choices:
    """Reads --option, with which a run draws only some values of a system's options."""
    options = system.capabilities.options
    chosen: dict[str, tuple[OptionValue, ...]] = {}
    for text in texts:
        name, _, values = (part.strip() for part in text.lower().partition("="))
        if name not in options:
            names = ", ".join(options) or "none"
            raise UsageError(f"--option {text}: {system.name} has no such option; it has {names}")
        offered = {str(value): value for value, weight in options[name].weights.items() if weight}
        wanted = [value.strip() for value in values.split(",")]
        if not offered.keys() >= set(wanted):
            raise UsageError(f"--option {text}: give {name}= and some of {','.join(offered)}")
        chosen[name] = tuple(
            dict.fromkeys([*chosen.get(name, ()), *map(offered.__getitem__, wanted)])
        )
    if problem := system.capabilities.restricted_to(chosen).contradiction():
        raise UsageError(f"these values of --option cannot be drawn: {problem}")
    return chosen


def system_for(spec: str, systems: Iterable[System], import_paths: Sequence[Path]) -> System | None:
    """Picks the system for a user's model by what its module imports, without importing it."""
    module = Path(*spec.partition(":")[0].split("."))
    files = (x / name for x in import_paths for name in (f"{module}.py", module / "__init__.py"))
    try:
        nodes = list(ast.walk(ast.parse(next(filter(Path.is_file, files)).read_bytes())))
    except (StopIteration, SyntaxError, ValueError):
        return None  # The ranks will say what is wrong with it.
    names = [x.module or "" for x in nodes if isinstance(x, ast.ImportFrom)]
    names += [alias.name for x in nodes if isinstance(x, ast.Import) for alias in x.names]
    imported = {name.partition(".")[0] for name in names}
    fitting = [each for each in systems if imported.intersection(each.model_imports)]
    # TorchRec's models import torch too, and need more than its environment has.
    built_on = {each.module for each in fitting if each.module not in each.model_imports}
    return next((each for each in fitting if each.package not in built_on), None)
