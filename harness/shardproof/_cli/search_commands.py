"""The commands that test a library: those of a search, of its reports and of its environments."""

import argparse
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from shardproof._cli.command_help import add_parser
from shardproof._core.budget import Budget
from shardproof._core.collector import seldom_collecting
from shardproof._core.errors import UsageError
from shardproof._core.options import COMMON, OWN_LEDGER, REPLAY, REPORT_FOLDER, SEARCH, as_argument
from shardproof._core.progress import conclude, printable, reporting_activity
from shardproof._core.registry import (
    all_environments,
    all_systems,
    find_system,
    pick,
    registered_systems,
)
from shardproof._processes.environments import folder_of, interpreter, is_ready

_BISECT_FLAGS = ["suite", "system", "model", "env", "python", "launch", "launcher", "scratch"]
_BISECT_FLAGS += ["hang-limit", "memory-cap"]


def add_commands(commands: Any) -> None:
    run = add_parser(commands, "run")
    run.set_defaults(command=_run, case=None)
    replay = add_parser(commands, "replay")
    replay.set_defaults(command=_run)
    replay.add_argument("case", metavar="CASE", type=Path, help="a case file")
    for command, options in [(run, SEARCH | COMMON), (replay, REPLAY | COMMON)]:
        for name, details in options.items():
            command.add_argument(f"--{name}", dest=name, **as_argument(details))

    bisect = add_parser(commands, "bisect")
    bisect.set_defaults(command=_bisect)
    bisect.add_argument("case", metavar="CASE", type=Path, help="a case file")
    bisect.add_argument("--repo", metavar="DIR", type=Path, help="a git checkout of the library")
    bisect.add_argument("--good", metavar="REV", help="a commit at which the case holds")
    bisect.add_argument("--bad", metavar="REV", help="a commit at which it fails")
    bisect.add_argument(
        "--envs",
        metavar="ENV,ENV",
        action="extend",
        nargs="+",
        help="in place of a checkout, pinned environments or interpreters, the oldest first",
    )
    for name in _BISECT_FLAGS:
        bisect.add_argument(f"--{name}", dest=name, **as_argument((REPLAY | COMMON)[name]))

    judge = add_parser(commands, "judge")
    judge.set_defaults(command=_judge)
    judge.add_argument("history", metavar="HISTORY", type=Path, help="a finding's .history file")
    for name in "suite", "system", "model", "ledger", "strict", "verbose":
        judge.add_argument(f"--{name}", dest=name, **as_argument((REPLAY | COMMON)[name]))

    accept = add_parser(commands, "accept")
    accept.set_defaults(command=_accept)
    accept.add_argument("finding", metavar="FINDING", help="its id, or its case file")
    for name, default, text in [
        ("out", REPORT_FOLDER, "the report"),
        ("ledger", OWN_LEDGER, "your ledger"),
    ]:
        accept.add_argument(
            f"--{name}",
            metavar="DIR",
            type=Path,
            help=f"{text} (default: {default})",
        )

    report = add_parser(commands, "report")
    report.set_defaults(command=_report)
    report.add_argument(
        "folder",
        metavar="DIR",
        type=Path,
        nargs="?",
        default=Path(REPORT_FOLDER),
        help=f"the report (default: {REPORT_FOLDER})",
    )
    report.add_argument("--verbose", action="store_true", help=COMMON["verbose"]["help"])

    compare = add_parser(commands, "compare")
    compare.set_defaults(command=_compare)
    for name in ("old", "new"):
        compare.add_argument(
            name, metavar=f"{name.upper()}_DIR", type=Path, help=f"the {name} report"
        )

    systems = add_parser(commands, "systems")
    systems.set_defaults(command=_systems)
    systems.add_argument("name", metavar="NAME", nargs="?", help="describe only this one, in full")

    env = add_parser(commands, "env")
    actions = env.add_subparsers(required=True, metavar="ACTION")
    actions.add_parser("list", help="list them").set_defaults(command=_list_environments)
    for name, text, function in [
        ("create", "create one", _create_environment),
        ("path", "print its interpreter, creating it", _create_environment),
        ("key", "print a key under which CI can cache it", _environment_key),
    ]:
        action = actions.add_parser(name, help=text)
        action.add_argument("name", metavar="NAME")
        action.set_defaults(command=function, print_path=name == "path")


def _run(flags: argparse.Namespace) -> int:
    started = time.monotonic()
    # The imports take a second, which the other commands need not pay.
    from shardproof._config.settings import make_settings, report_folder
    from shardproof._report.folder import claimed_folder, withdraw_pass
    from shardproof._report.text import describe_report

    try:
        settings = make_settings(vars(flags), flags.case)
    except UsageError as error:
        if flags.out or not flags.case:
            withdraw_pass(report_folder(vars(flags), Path.cwd()), str(error))
        raise
    out, unfinished = settings.out, settings.empty_report()
    with claimed_folder(out, unfinished, settings.case_path) if out else nullcontext() as folder:
        from shardproof._search.execute import Execution

        execution = Execution(settings, folder, Budget(settings.budget, started))
        execution.search(list(settings.suites.values()))
        report = execution.end()
    lines = ["", describe_report(report, settings.verbose)]
    if settings.out:
        lines.append(f"Page: {settings.out / 'report.html'}")
    return conclude("\n".join(lines), report.exit_status)


def _bisect(flags: argparse.Namespace) -> int:
    from shardproof._cases.case import Case
    from shardproof._config.settings import environment_named, make_settings
    from shardproof._core import json_files
    from shardproof._search.bisecting import bisect_commits, bisect_releases

    of_commits = [flags.repo, flags.good, flags.bad]
    names = [name for each in flags.envs or () for name in each.split(",") if name.strip()]
    if (any(of_commits) or len(names) < 2) if flags.envs else not all(of_commits):
        raise UsageError("give --repo, --good and --bad, or else --envs with two or more")
    if flags.repo and not flags.repo.is_dir():
        raise UsageError(f"--repo {flags.repo} is not a folder")
    given = {name: vars(flags)[name] for name in _BISECT_FLAGS}
    case = json_files.read(flags.case, Case, "case")
    settings = make_settings(given, flags.case, defaults={"launch": "fork"}, stored_case=case)
    places = [environment_named(settings.system, "--envs", name.strip()) for name in names]
    if any(each.upgrades for each in settings.suites.values()):
        # The same environment saves each time, and only the one that restores varies.
        settings = replace(settings, base=(places or settings.environments)[0])
    with reporting_activity():
        if flags.repo:
            found = bisect_commits(settings, flags.repo, flags.good, flags.bad)
        else:
            found = bisect_releases([replace(settings, environments=[each]) for each in places])
    return conclude(printable("\n".join(found.lines)), 0 if found.is_found else 2)


def _judge(flags: argparse.Namespace) -> int:
    from shardproof._report.text import describe_doubt, describe_finding, verdict_in_words
    from shardproof._search.judging_again import judge_again

    report = judge_again(flags.history, vars(flags))
    blocks = [describe_finding(report, x, bool(flags.verbose)) for x in reversed(report.findings)]
    blocks += [*map(describe_doubt, report.undecided), verdict_in_words(report)]
    return conclude("\n\n".join(blocks), report.exit_status)


def _accept(flags: argparse.Namespace) -> int:
    from shardproof._cli.accept import accept
    from shardproof._config.project import find_project, project_settings

    project = project_settings(find_project(Path.cwd()))
    ledgers = [each for each in project.get("ledger", []) if each != "shipped"]
    out, ledger = project.get("out", REPORT_FOLDER), ledgers[-1] if ledgers else OWN_LEDGER
    path, entry = accept(flags.finding, flags.out or Path(out), flags.ledger or Path(ledger))
    trigger = entry.model_dump_json(include={"symptoms", "trigger"}, exclude_none=True)
    excuses = f"It excuses only these symptoms, in a case that fits the trigger: {trigger}"
    return conclude(f"Accepted {entry.id} into {path}\n{excuses}", 0)


def _report(flags: argparse.Namespace) -> int:
    from shardproof._report.folder import locked_folder
    from shardproof._report.report import read_report
    from shardproof._report.resume_text import describe_resume, is_of_a_command
    from shardproof._report.text import describe_report

    report = read_report(flags.folder)
    folder = flags.folder.parent if flags.folder.is_file() else flags.folder
    with locked_folder(folder) as locked:
        locked.write_again(report)
    is_resume = is_of_a_command(report)
    text = describe_resume(report) if is_resume else describe_report(report, flags.verbose)
    return conclude(f"{text}\nPage: {folder / 'report.html'}", 0)


def _compare(flags: argparse.Namespace) -> int:
    from shardproof._report.changes import RunChanges
    from shardproof._report.report import read_report

    with seldom_collecting():
        changes = RunChanges(read_report(flags.old), read_report(flags.new))
    return conclude(str(changes), changes.exit_status)


def _systems(flags: argparse.Namespace) -> int:
    from shardproof._cli.system_listing import describe_system, explain_choices

    if flags.name:
        system = find_system(flags.name, [Path.cwd()])
        return conclude("\n".join([*describe_system(system), *explain_choices(system)]), 0)
    systems = [*all_systems().values(), *map(find_system, registered_systems())]
    return conclude("\n".join(line for each in systems for line in describe_system(each)), 0)


def _list_environments(_: argparse.Namespace) -> int:
    lines = []
    for environment in all_environments().values():
        state = folder_of(environment) if is_ready(environment) else "not created"
        lines.append(f"{environment.name}: {environment.summary} ({state})")
    return conclude("\n".join(lines), 0)


def _create_environment(flags: argparse.Namespace) -> int:
    environment = pick("environment", flags.name, all_environments())
    with reporting_activity():
        python = interpreter(environment)
    return conclude(str(python) if flags.print_path else f"{environment.name} is ready", 0)


def _environment_key(flags: argparse.Namespace) -> int:
    return conclude(folder_of(pick("environment", flags.name, all_environments())).name, 0)
