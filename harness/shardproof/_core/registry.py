"""Finds the systems and their environments by name."""

import importlib
import pkgutil
import re
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import TypeVar

from shardproof._core.capabilities import Capabilities, Environment, System
from shardproof._core.errors import UsageError

T = TypeVar("T")


@cache
def all_systems() -> dict[str, System]:
    paths = Path(__file__).parents[1].glob("_systems/*/system.py")
    folders = sorted(path.parent.name for path in paths)
    modules = [importlib.import_module(f"shardproof._systems.{name}.system") for name in folders]
    return {module.SYSTEM.name: module.SYSTEM for module in modules}


def registered_systems() -> dict[str, str]:
    """Returns MODULE:NAME for each system that another package offers, by its name."""
    return {each.name.lower(): each.value for each in entry_points(group="shardproof.systems")}


def find_system(name: str, import_paths: Sequence[Path] = ()) -> System:
    found = name if ":" in name else pick("system", name, {**registered_systems(), **all_systems()})
    if isinstance(found, System):
        return found
    sys.path += map(str, import_paths)
    try:
        system = pkgutil.resolve_name(str(found))
    except Exception as error:  # It is the user's code.
        raise UsageError(f"cannot load the system {found}: {error!r}") from None
    if not isinstance(system, System) or not isinstance(system.capabilities, Capabilities):
        raise UsageError(f"{found} should be a shardproof.system.System, with its Capabilities")
    if not (system.capabilities.optimizers and any(system.capabilities.row_dtypes.values())):
        raise UsageError(f"the capabilities of {found} need an optimizer and a row dtype")
    if not re.fullmatch("[a-z0-9][a-z0-9._-]*", system.name) or system.name in all_systems():
        raise UsageError(f"{found} needs a name of its own, in lower case, not {system.name!r}")
    return system


def all_environments() -> dict[str, Environment]:
    return {env.name: env for system in all_systems().values() for env in system.environments}


def pick(what: str, name: str, choices: Mapping[str, T]) -> T:
    try:
        return choices[name.lower()]
    except KeyError:
        raise UsageError(f"unknown {what} {name!r}; choose from {', '.join(choices)}") from None
