"""Turns flags into checked settings."""

import os
import secrets
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from shardproof._cases.case import Case
from shardproof._cases.support import unsupported
from shardproof._config.project import find_project, layered, project_settings
from shardproof._config.selection import choose_suites, chosen_options, suite_of_case, system_for
from shardproof._config.suites import Suite, obstacle, obstacle_to_interrupting
from shardproof._core import json_files
from shardproof._core.capabilities import Choices, Environment, System
from shardproof._core.errors import UsageError
from shardproof._core.options import (
    BUDGET,
    COMMON,
    DEFAULT_SYSTEM,
    OWN_LEDGER,
    REPORT_FOLDER,
    SCRIPTS_TO_RUN,
)
from shardproof._core.redaction import Secrets
from shardproof._core.registry import (
    all_environments,
    all_systems,
    find_system,
    pick,
    registered_systems,
)
from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._processes.mpi import names_hosts
from shardproof._processes.preload import NEEDS_COMPILER, find_compiler
from shardproof._report.report import UNFINISHED, Finding, Report, empty_report, read_report

_HANG_LIMIT_AT_SCALE = 3600


@dataclass(frozen=True)
class Settings:
    system: System
    import_paths: list[Path]  # Where the user's modules are. Empty for a shipped system.
    # Each is pinned, or the user's own interpreter. A second is where an upgrade restores.
    environments: list[Environment | Path]
    overlay: Path | None  # A checkout that the first of them imports from.
    base: Environment | Path | None  # Only what is worse than in this one fails.
    fork: bool
    launcher: str | None
    spans_hosts: bool
    hang_limit: float | None  # Without these, the run works them out.
    memory_cap: int | None
    scratch: Path | None
    shipped_ledger: Path | None
    own_ledgers: list[Path]
    strict: bool
    verbose: bool
    out: Path | None
    scripts_to_run: tuple[str, ...]  # The statuses of the findings whose scripts are tried.
    suites: dict[str, Suite]  # By name.
    options: Choices  # Only these values of these options are drawn.
    interrupts: bool  # Whether ranks are started so that a save can be interrupted.
    names_suites: bool  # Whether the user chose them.
    left_out: list[str]  # Suites that would run by default but cannot, and why.
    quick: bool
    every_point: bool
    whole_ledger: bool
    max_ranks: int
    examples: int | None
    jobs: int | None
    rows: int
    budget: float | None  # None is no limit.
    searches: bool  # Otherwise it plays only the cases that every run has.
    shrink_budget: float
    seed: int
    fail_fast: bool
    recheck: list[Finding]  # Of an earlier report.
    coverage_file: Path | None
    replay_flags: list[str]
    case: Case | None  # The one case of a replay.
    case_path: Path | None

    @property
    def environment_names(self) -> list[str]:
        return list(map(_name_of, self.environments))

    @property
    def base_name(self) -> str:
        return _name_of(self.base) if self.base else ""

    def needs_a_case(self, name: str) -> bool:
        """Says whether a run without a case of the suite would not do what it was asked to."""
        suite = self.suites[name]
        return self.names_suites or bool(suite.source or (self.base and suite.upgrades))

    def is_timed(self, suite: Suite) -> bool:
        """Says whether the budget limits the suite. A fixed amount of work comes on top of it."""
        return not (suite.is_large or (self.every_point and suite.interrupts and not suite.source))

    def replay_command(self, suite: str, case_in_report: str) -> str:
        path = self.out / case_in_report if self.out else self.case_path
        source = self.suites[suite].source
        flags = [*(["--suite", source] if source else []), *self.replay_flags]
        return Secrets(["shardproof", "replay", str(path), *flags]).command

    def empty_report(self, reason: str = UNFINISHED) -> Report:
        return empty_report(self.system.name, self.environment_names[0], self.seed, reason)


def make_settings(
    given: Mapping[str, Any],
    case_path: Path | None = None,
    in_test: Mapping[str, Any] | None = None,
    defaults: Mapping[str, Any] | None = None,
    folders: Sequence[Path] = (),
    collected: Sequence[Suite] | None = None,
    stored_case: Case | None = None,
) -> Settings:
    """`given` maps flags, without their leading dashes, to parsed values.

    They overrule those `in_test`, which overrule pyproject.toml, which overrules `defaults`.
    The user's modules are in `folders`, the working folder or the project's. Under pytest, only
    suites that were `collected` can run. A `stored_case` has been read from `case_path` already,
    by a command that chooses what it is played on, or plays nothing.
    """
    project = find_project(folders[0] if folders else Path.cwd())
    stored = [defaults or {}, project_settings(project), in_test or {}]
    if given.get("quick"):  # What the project says about its full runs would defeat it.
        stored.append({"suite": [], "budget": 0, "whole-ledger": False, "every-point": False})
    flags = layered(*stored, given)
    import_paths = list(
        dict.fromkeys([*folders, Path.cwd(), *([project.parent] if project else [])])
    )
    case = stored_case or (json_files.read(case_path, Case, "case") if case_path else None)
    system = _system(flags, case, import_paths)
    if case and (problem := unsupported(case, system.capabilities)):
        raise UsageError(f"cannot replay {case_path}: {problem}")
    if system.listens_everywhere and not find_compiler():
        raise UsageError(f"to keep its servers on loopback, {system.name} {NEEDS_COMPILER}")
    # Without suites there is no search, and a test's own cluster is judged by the ledger alone.
    base = None if stored_case or collected == [] else _base(system, flags["against"])
    needs_own_environments = case and not (base or stored_case)
    recorded = (case and needs_own_environments and case.environments) or (None, None)
    saving = _environment(system, flags, "", recorded[0]) or _usual_environment(system)
    restoring = _environment(system, flags, "restore-", recorded[1])
    if restoring and (base or flags["overlay"]):
        raise UsageError(
            "--restore-env and --restore-python go with neither --against nor --overlay; "
            "with --against, the candidate restores what BASE saved"
        )
    quick = bool(flags["quick"]) and not case
    if case:
        upgrades = restoring is not None if needs_own_environments else None
        suites = [suite_of_case(case, given.get("suite"), flags["suite"], upgrades)]
        case = case.model_copy(update={"suite": suites[0].name})
    else:
        suites = choose_suites(flags, bool(given.get("suite")), restoring is not None, collected)
    names_suites = bool(case or flags["suite"] or flags["every-point"])
    budget = BUDGET if flags["budget"] is None and not quick else flags["budget"]
    spans_hosts = system.uses_mpi and names_hosts((flags["launcher"] or "").split())
    options = {} if case else chosen_options(flags["option"] or (), system)
    drawn = replace(system, capabilities=system.capabilities.restricted_to(options))
    obstacles = {each: why for each in suites if (why := obstacle(each, drawn, spans_hosts))}
    for suite, why in obstacles.items():
        if names_suites or suite.source:
            raise UsageError(f"cannot run the {suite.name} suite, since {why}")
    suites = [each for each in suites if each not in obstacles]
    # A user's suite may interrupt a save without having said so.
    may_interrupt = any(x.source for x in suites) and not obstacle_to_interrupting(spans_hosts)
    is_large = any(each.is_large for each in suites)
    out = given.get("out") if case else flags["out"] or REPORT_FOLDER
    shipped_ledger, own_ledgers = ledger_folders(flags["ledger"])
    return Settings(
        system=system,
        import_paths=[] if system is all_systems().get(system.name) else import_paths,
        environments=[saving, restoring] if restoring else [saving],
        overlay=None if stored_case else _overlay(flags["overlay"]),
        base=base,
        # With a base, a case may be played many times.
        fork=(flags["launch"] or ("plain" if case and not base else "fork")) == "fork",
        launcher=flags["launcher"],
        spans_hosts=spans_hosts,
        hang_limit=flags["hang-limit"] or (_HANG_LIMIT_AT_SCALE if is_large else None),
        memory_cap=flags["memory-cap"],
        scratch=_path(flags["scratch"]) if flags["scratch"] else None,
        shipped_ledger=shipped_ledger,
        own_ledgers=own_ledgers,
        verbose=bool(flags["verbose"]),
        strict=bool(flags["strict"]),
        out=_path(out) if out else None,
        scripts_to_run=_scripts_to_run(flags["run-scripts"]) if out else (),
        suites={each.name: each for each in suites},
        options=options,
        interrupts=may_interrupt or any(each.interrupts for each in suites),
        names_suites=names_suites,
        left_out=[f"the {each.name} suite, since {why}" for each, why in obstacles.items()],
        quick=quick,
        every_point=bool(flags["every-point"]),
        whole_ledger=bool(flags["whole-ledger"]) or (bool(budget == 0 or base) and not quick),
        max_ranks=min(flags["max-ranks"], system.capabilities.most_ranks),
        examples=flags["examples"],
        jobs=flags["jobs"],
        rows=flags["rows"],
        budget=None if case else budget or None,
        searches=bool(budget) and not quick,
        shrink_budget=flags["shrink-budget"],
        seed=secrets.randbelow(10**6) if flags["seed"] is None else flags["seed"],
        fail_fast=bool(flags["fail-fast"]),
        recheck=_earlier_findings(None if case else flags["recheck"], system),
        coverage_file=_path(flags["coverage"]) if flags["coverage"] and not case else None,
        replay_flags=_replay_flags(flags, layered(), system),
        case=case,
        case_path=case_path,
    )


def report_folder(given: Mapping[str, Any], start: Path) -> Path:
    """Says where a run would have reported, had its settings been right."""
    stored: Mapping[str, Any] = {}
    with suppress(UsageError, OSError):
        stored = project_settings(find_project(start))
    return _path(given.get("out") or stored.get("out") or REPORT_FOLDER)


def _system(flags: Mapping[str, Any], case: Case | None, import_paths: list[Path]) -> System:
    """A case file can name only an installed system: it must not choose what code is loaded."""
    if case and case.system in {*all_systems(), *registered_systems()}:
        return find_system(case.system)
    system = find_system(flags["system"], import_paths)
    if flags["model"] and system.name == DEFAULT_SYSTEM:
        system = (
            system_for(flags["model"], [system, *all_systems().values()], import_paths) or system
        )
    if flags["model"]:
        if system.with_model is None:
            takers = " or ".join(name for name, each in all_systems().items() if each.with_model)
            raise UsageError(f"--model takes a model of {takers}, which {system.name} cannot run")
        system = _owner_of_environment(flags["env"], system)
        assert system.with_model
        system = system.with_model(system, flags["model"])
    if case and case.system != system.name:
        raise UsageError(
            f"unknown system {case.system!r}; choose from {', '.join(all_systems())}, or give the "
            "--system or --model with which the case was found"
        )
    return system


def _owner_of_environment(name: str | None, system: System) -> System:
    """A model can run in the environments of every system that takes its kind of model."""
    alike = (x for x in [system, *all_systems().values()] if x.with_model is system.with_model)
    owners = (x for x in alike if (name or "").lower() in [each.name for each in x.environments])
    return next(owners, system)


def _usual_environment(system: System) -> Environment | Path:
    has_own = system.resembles and system.module and find_spec(system.module)
    return Path(sys.executable) if has_own or not system.environments else system.environments[0]


def _environment(
    system: System, flags: Mapping[str, Any], prefix: str, recorded: str | None
) -> Environment | Path | None:
    name, python = flags[f"{prefix}env"], flags[f"{prefix}python"]
    if name is not None and python is not None:
        raise UsageError(f"give --{prefix}env or --{prefix}python, not both")
    if python is not None:
        return _interpreter(f"--{prefix}python", python)
    if name is None and recorded and recorded not in all_environments():
        raise UsageError(f"the case ran in {recorded!r}; give --{prefix}env or --{prefix}python")
    if (name := recorded if name is None else name) is None:
        return None
    return _pinned(system, name)


def _pinned(system: System, name: str) -> Environment:
    environment = pick(
        "environment", name, all_environments() | {x.name: x for x in system.environments}
    )
    if environment not in system.environments:
        others = ", ".join(each.name for each in system.environments)
        raise UsageError(f"{system.name} is not applicable in {name}; it runs in {others}")
    return environment


def _base(system: System, text: str | None) -> Environment | Path | None:
    return None if text is None else environment_named(system, "--against", text)


def environment_named(system: System, flag: str, text: str) -> Environment | Path:
    """Takes the name of a pinned environment, or else an interpreter or its folder."""
    if text.strip().lower() in {*all_environments(), *(x.name for x in system.environments)}:
        return _pinned(system, text)
    try:
        return _interpreter(flag, text)
    except UsageError as error:
        pinned = ", ".join(each.name for each in system.environments)
        raise UsageError(f"{error}, and is none of {pinned}" if pinned else str(error)) from None


def _name_of(environment: Environment | Path) -> str:
    return str(environment) if isinstance(environment, Path) else environment.name


def _overlay(text: str | None) -> Path | None:
    if text is not None and not (text and _path(text).is_dir()):
        raise UsageError(f"--overlay {text!r} is not a folder")
    return _path(text) if text else None


def _earlier_findings(folder: str | None, system: System) -> list[Finding]:
    if folder is None:
        return []
    report = read_report(_path(folder))
    if report.system != system.name:
        raise UsageError(f"--recheck {folder} is a report on {report.system}, not {system.name}")
    return [finding for finding in report.findings if finding.status != "fixed"]


def ledger_folders(names: Sequence[str] | None) -> tuple[Path | None, list[Path]]:
    """Returns the shipped ledger if --ledger leaves it in, and the user's own."""
    usual = ["shipped", OWN_LEDGER] if os.path.isdir(OWN_LEDGER) else ["shipped"]
    folders = [LEDGER_FOLDER if name == "shipped" else _path(name) for name in names or usual]
    own = [each for each in folders if each.resolve() != LEDGER_FOLDER.resolve()]
    return LEDGER_FOLDER if len(own) < len(folders) else None, own


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def _interpreter(flag: str, text: str) -> Path:
    path = _path(text)
    found = shutil.which(
        path / "bin" / "python" if text and path.is_dir() else os.path.expanduser(text)
    )
    if found is None:
        raise UsageError(f"{flag} {text!r} is not a program or an environment's folder")
    # Not resolved: following the link would leave the virtual environment.
    return Path(os.path.abspath(found))


def _scripts_to_run(flag: str | None) -> tuple[str, ...]:
    choice = flag or os.environ.get("SHARDPROOF_RUN_SCRIPTS", "").lower() or "new"
    if choice not in SCRIPTS_TO_RUN:
        raise UsageError(f"SHARDPROOF_RUN_SCRIPTS is {choice!r}, but must be new, all or none")
    return SCRIPTS_TO_RUN[choice]


def _replay_flags(
    flags: Mapping[str, Any], defaults: Mapping[str, Any], system: System
) -> list[str]:
    """Lists the flags without which a replay might come out otherwise."""
    words = []
    implied = ["system", "model"] if system is all_systems().get(system.name) else []
    for name in COMMON:
        if (
            name not in ("launch", "ledger", "strict", "verbose", "out", "run-scripts", *implied)
            and flags[name] != defaults[name]
        ):
            words += [f"--{name}", str(flags[name])]
    for ledger in flags["ledger"] or []:
        words += ["--ledger", ledger]
    return words
