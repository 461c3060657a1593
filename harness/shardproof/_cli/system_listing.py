"""Says what a system offers, for the command `systems` and for the manual's reference."""

import sys
from collections.abc import Iterator
from importlib.resources import files

from shardproof._config.suites import obstacle, shipped_suites
from shardproof._core.capabilities import System, describe_choices, topic_of_option

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def describe_system(system: System) -> Iterator[str]:
    capabilities, lacked = system.capabilities, _obstacles(system)
    lists = {
        "environments": [environment.name for environment in system.environments],
        "suites": [each.name for each in shipped_suites() if each.name not in lacked],
        **{f"rows with {keys} keys": rows for keys, rows in capabilities.row_dtypes.items()},
        "optimizers": capabilities.optimizers,
        **{topic_of_option(name): option.weights for name, option in capabilities.options.items()},
    }
    yield f"{system.name}: {system.summary}"
    yield from (f"  {topic}: {', '.join(map(str, values))}" for topic, values in lists.items())
    yield from (f"  not applicable{each}" for each in not_applicable(system))


def not_applicable(system: System) -> Iterator[str]:
    """Each line goes on from the words "not applicable"."""
    yield from (f": the {suite} suite, since {why}" for suite, why in _obstacles(system).items())
    yield from (f": {lack}" for lack in system.capabilities.not_offered())
    for exclusion in system.capabilities.exclusions:
        others = {k: v for k, v in exclusion.choices.items() if k != "suite"}
        if suites := exclusion.choices.get("suite"):
            names = ", ".join(map(str, suites))
            yield f" with {describe_choices(others)}: {names}, since {exclusion.reason}"
        if exclusion.releases:
            yield f" in {' and '.join(exclusion.releases)}: {exclusion.reason}"


def explain_choices(system: System) -> Iterator[str]:
    for kind in "option", "loader":
        if explained := meanings(system, kind):
            yield f"\nWhat each {kind} means:"
        yield from (f"  {name}: {text}" for name, text in explained.items())


def meanings(system: System, kind: str) -> dict[str, str]:
    """Explains each option or each loader of a shipped system, in the system's own order."""
    stored = tomllib.loads(
        files("shardproof._systems").joinpath("meanings.toml").read_text("utf-8")
    )
    tables = (table for names, table in stored[kind].items() if system.name in names.split())
    known = {name: text for table in tables for name, text in table.items()}
    offered = system.capabilities.options if kind == "option" else system.capabilities.loaders
    return {name: known[name] for name in offered if name in known}


def _obstacles(system: System) -> dict[str, str]:
    return {each.name: why for each in shipped_suites() if (why := obstacle(each, system))}
