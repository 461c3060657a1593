"""Turns flags into checked settings."""

import os
import secrets
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardproof import _files
from shardproof._cases.case import Case
from shardproof._cases.support import unsupported
from shardproof._errors import UsageError
from shardproof._jobs.watch import Limits
from shardproof._options import COMMON, SEARCH
from shardproof._shipped import LEDGER_FOLDER, SUITES
from shardproof._systems.definition import Environment, System
from shardproof._systems.registry import all_systems, pick


@dataclass(frozen=True)
class Settings:
    system: System
    environment: Environment
    python: Path | None  # The user's own interpreter, which replaces the environment.
    fork: bool
    launcher: str | None
    limits: Limits
    scratch: Path | None
    ledgers: list[Path]
    strict: bool
    out: Path | None
    suites: list[str]
    max_ranks: int
    examples: int | None
    budget: float
    shrink_budget: float
    seed: int
    fail_fast: bool
    replay_flags: list[str]
    case: Case | None  # The one case of a replay.
    case_path: Path | None


def make_settings(given: Mapping[str, Any], case_path: Path | None = None) -> Settings:
    """`given` maps flags, without their leading dashes, to parsed values."""
    defaults = {name: details.get("default") for name, details in (COMMON | SEARCH).items()}
    flags: dict[str, Any] = defaults | dict(given)
    case = _files.read(case_path, Case, "case") if case_path else None
    system = pick("system", case.system if case else flags["system"], all_systems())
    if case and (problem := unsupported(case, system.capabilities)):
        raise UsageError(f"cannot replay {case_path}: {problem}")
    if flags["env"] is not None and flags["python"] is not None:
        raise UsageError("give --env or --python, not both")
    environments = {environment.name: environment for environment in system.environments}
    environment = system.environments[0].name if flags["env"] is None else flags["env"]
    suites = {name: name for name in SUITES}
    wanted = {
        pick("suite", name, suites) for name in ([case.suite] if case else flags["suite"] or SUITES)
    }
    out = flags["out"] or (None if case else "shardproof-report")
    return Settings(
        system=system,
        environment=pick("environment", environment, environments),
        python=None if flags["python"] is None else _interpreter(flags["python"]),
        fork=(flags["launch"] or ("plain" if case else "fork")) == "fork",
        launcher=flags["launcher"],
        limits=Limits(flags["hang-limit"], flags["memory-cap"]),
        scratch=_path(flags["scratch"]) if flags["scratch"] else None,
        ledgers=[
            LEDGER_FOLDER if name == "shipped" else _path(name)
            for name in flags["ledger"] or ["shipped"]
        ],
        strict=bool(flags["strict"]),
        out=_path(out) if out else None,
        suites=[name for name in SUITES if name in wanted],
        max_ranks=flags["max-ranks"],
        examples=flags["examples"],
        budget=flags["budget"],
        shrink_budget=flags["shrink-budget"],
        seed=secrets.randbelow(10**6) if flags["seed"] is None else flags["seed"],
        fail_fast=bool(flags["fail-fast"]),
        replay_flags=_replay_flags(flags, defaults),
        case=case,
        case_path=case_path,
    )


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def _interpreter(text: str) -> Path:
    path = _path(text)
    found = shutil.which(
        path / "bin" / "python" if text and path.is_dir() else os.path.expanduser(text)
    )
    if found is None:
        raise UsageError(f"--python {text!r} is not a program or an environment's folder")
    # Not resolved: following the link would leave the virtual environment.
    return Path(os.path.abspath(found))


def _replay_flags(flags: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[str]:
    """The flags without which a replay might come out otherwise."""
    words = []
    for name in ("env", "python", "launcher", "scratch", "hang-limit", "memory-cap"):
        if flags[name] != defaults[name]:
            words += [f"--{name}", str(flags[name])]
    for ledger in flags["ledger"] or []:
        words += ["--ledger", ledger]
    return words
