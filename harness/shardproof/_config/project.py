"""Reads the settings that stand in pyproject.toml, or are given to `shardproof.suites`."""

import os
import sys
from argparse import ArgumentTypeError
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from shardproof._config.suites import names_a_file
from shardproof._core.errors import UsageError
from shardproof._core.options import COMMON, SEARCH

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_FLAGS = COMMON | SEARCH
_NAMES_OR_PATHS = ("python", "restore-python", "against")
_PATHS = ("ledger", "out", "scratch", "recheck", "coverage", "overlay", *_NAMES_OR_PATHS)
_ALTERNATIVES = [("env", "python"), ("restore-env", "restore-python")]


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the defaults, overruled by each layer in turn.

    None, or a flag's False, says nothing.
    """
    flags: dict[str, Any] = {name: details.get("default") for name, details in _FLAGS.items()}
    for layer in layers:
        given = {name: value for name, value in layer.items() if value is not None}
        for group in _ALTERNATIVES:
            if given.keys() & group:
                flags |= dict.fromkeys(group)
        flags |= given
    return flags


def find_project(start: Path) -> Path | None:
    files = (folder / "pyproject.toml" for folder in [start, *start.parents])
    return next((file for file in files if os.path.isfile(file)), None)


def project_settings(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    try:
        project = tomllib.loads(path.read_text("utf-8-sig"))
        tools = {name.lower(): value for name, value in project.items()}.get("tool", {})
        section = {name.lower(): value for name, value in tools.items()}.get("shardproof", {})
        return checked(dict(section.items()), f"[tool.shardproof] of {path}", path.parent)
    except (AttributeError, RecursionError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise UsageError(f"cannot read the settings in {path}: {error}") from None


def checked(settings: Mapping[str, Any], place: str, folder: Path) -> dict[str, Any]:
    """Parses settings as the command line would have. Paths are taken from `folder`."""
    flags: dict[str, Any] = {}
    for key, value in settings.items():
        name = key.strip().lower().replace("_", "-")
        if name not in _FLAGS:
            close = get_close_matches(name, list(_FLAGS), 1)
            advice = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(_FLAGS)}"
            raise UsageError(f"unknown setting {key!r} in {place}; {advice}")
        repeats = _FLAGS[name].get("action") == "append"
        values = value if repeats and isinstance(value, list | tuple) else [value]
        try:
            parsed = [_parse(name, each, folder) for each in values]
        except ArgumentTypeError as error:
            raise UsageError(f"the setting {key!r} in {place} is wrong: {error}") from None
        flags[name] = parsed if repeats else parsed[0]
    return flags


def _parse(name: str, value: Any, folder: Path) -> Any:
    details = _FLAGS[name]
    if details.get("action") == "store_true":
        if not isinstance(value, bool):
            raise ArgumentTypeError(f"{value!r} is not true or false")
        return value
    if isinstance(value, bool) or not isinstance(value, str | int | float | os.PathLike):
        raise ArgumentTypeError(f"{value!r} is not one {details['metavar']}")
    try:
        parsed = details.get("type", str)(str(value))
    except ValueError:
        raise ArgumentTypeError(f"{value!r} is not a whole number") from None
    if parsed not in details.get("choices", [parsed]):
        raise ArgumentTypeError(f"{value!r} is not {' or '.join(details['choices'])}")
    is_name = parsed == "shipped" or (name in _NAMES_OR_PATHS and not (folder / parsed).exists())
    is_path = name in _PATHS or (name == "suite" and names_a_file(parsed))
    if is_path and not is_name and folder != Path.cwd():
        return str(folder / os.path.expanduser(parsed))
    return parsed
