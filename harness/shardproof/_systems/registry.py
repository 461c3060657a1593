"""Finds the shipped systems and their environments by name."""

import importlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TypeVar

from shardproof._errors import UsageError
from shardproof._systems.definition import Environment, System

T = TypeVar("T")


@cache
def all_systems() -> dict[str, System]:
    folders = sorted(path.parent.name for path in Path(__file__).parent.glob("*/system.py"))
    modules = [importlib.import_module(f"{__package__}.{name}.system") for name in folders]
    return {module.SYSTEM.name: module.SYSTEM for module in modules}


def all_environments() -> dict[str, Environment]:
    return {env.name: env for system in all_systems().values() for env in system.environments}


def pick(what: str, name: str, choices: Mapping[str, T]) -> T:
    try:
        return choices[name.lower()]
    except KeyError:
        raise UsageError(f"unknown {what} {name!r}; choose from {', '.join(choices)}") from None
