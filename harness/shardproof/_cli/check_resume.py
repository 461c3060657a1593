"""The command `check-resume`."""

import argparse
import os
import secrets
import shlex
import time
from pathlib import Path, PurePosixPath
from typing import Any

from shardproof._core.errors import UsageError
from shardproof._core.options import COMMON, MAX_RANKS, REPORT_FOLDER, as_argument, number
from shardproof._core.progress import conclude, printable, reporting_activity, say
from shardproof._core.redaction import Secrets
from shardproof._core.signals import release_signals

_USUAL_KILLS = 500


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "check-resume",
        help="test whether your training command resumes exactly",
        usage="%(prog)s [OPTIONS] -- COMMAND",
        description="COMMAND trains, and saves into {dir} every few steps. shardproof watches it, "
        "stops it, and resumes it. It may also take {steps} and {ranks}. It is run with no shell.",
        allow_abbrev=False,
    )
    parser.set_defaults(command=_check_resume)
    ranks, add = number(int, 1, MAX_RANKS), parser.add_argument
    add(
        "--resume-with", metavar="ARGS", help="what resumed runs add, such as '--from {checkpoint}'"
    )
    add("--resume-command", metavar="COMMAND", help="another command for resumed runs")
    add("--dir", metavar="PATH", type=Path, help="the job's fixed output folder; it must not exist")
    add("--steps", metavar="K", type=number(int, 2, 10**12), help="watch so many; it is {steps}")
    add("--ranks", metavar="N", type=ranks, default=1, help="the value of {ranks} (default: 1)")
    add("--resume-ranks", metavar="M", type=ranks, help="also resume on so many ranks")
    add("--kill", action="store_true", help="also try every state that a crash can leave")
    add("--power-cut", action="store_true", help="as --kill, and also lose what was not synced")
    add(
        "--kills",
        metavar="N",
        type=number(int, 1),
        help=f"at most so many (default: {_USUAL_KILLS})",
    )
    add(
        "--runs", metavar="N", type=number(int, 4, 1000), help="more resume more often (default: 4)"
    )
    add(
        "--budget", metavar="SECONDS", type=number(float, 0, 10**7), help="make as many runs as fit"
    )
    add(
        "--hang-limit",
        "--timeout",
        metavar="SECONDS",
        type=number(float, 0.1),
        help="for one run (default: an hour for the first, and then ten times what that took)",
    )
    add("--checkpoint", metavar="PATH", default="", help="where it lies inside {dir}")
    add(
        "--ignore",
        metavar="PATTERN",
        action="append",
        default=[],
        help="a name to leave out, such as 'saved_at'; may repeat",
    )
    for name in "ledger", "strict":
        add(f"--{name}", **as_argument(COMMON[name]))
    add("--seed", metavar="N", type=number(int, 0), help="shifts the sample of crash states")
    add("--scratch", metavar="DIR", type=Path, help="where the checkpoints go (default: temporary)")
    add("--out", metavar="DIR", type=Path, default=Path(REPORT_FOLDER), help="for the report")
    add("words", metavar="COMMAND", nargs="+", help="such as: python train.py --out {dir}")

    parser = commands.add_parser(
        "rebuild",
        help="make the folder of a crash state that check-resume has tried",
        allow_abbrev=False,
    )
    parser.set_defaults(command=_rebuild)
    parser.add_argument(
        "record", metavar="RECORD", type=Path, help="the folder that a finding names"
    )
    parser.add_argument("state", metavar="STATE", type=number(int, 1), help="the state's number")
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="a new or empty folder")


def _rebuild(flags: argparse.Namespace) -> int:
    from shardproof._resume.crashes.archive import rebuild

    rebuild(flags.record, flags.state, flags.folder)
    return conclude(printable(f"Rebuilt state {flags.state} in {flags.folder}"), 0)


def _check_resume(flags: argparse.Namespace) -> int:
    from shardproof._ledger.ledger import COMMAND_SYSTEM
    from shardproof._report.folder import claimed_folder, withdraw_pass
    from shardproof._report.outputs import add_to_step_summary
    from shardproof._report.report import UNFINISHED, empty_report

    try:
        _check_flags(flags)
        ledger = _ledger(flags)
    except UsageError as error:
        withdraw_pass(flags.out, str(error))
        raise
    flags.seed = secrets.randbelow(10**6) if flags.seed is None else flags.seed
    unfinished = empty_report(COMMAND_SYSTEM, _program(flags), flags.seed, UNFINISHED)
    with claimed_folder(flags.out, unfinished) as folder:
        release_signals()
        report = _run(flags, ledger)
        try:
            folder.write(report)
        except UsageError:
            say(_describe(report))  # The runs may have taken hours.
            raise
    add_to_step_summary(report)
    return conclude(f"\n{_describe(report)}\nPage: {flags.out / 'report.html'}", report.exit_status)


def _resumed_words(flags: argparse.Namespace) -> list[str]:
    def split(name: str) -> list[str]:
        try:
            return shlex.split(vars(flags)[name.replace("-", "_")] or "")
        except ValueError as error:
            raise UsageError(f"--{name} cannot be split into words: {error}") from None

    if flags.resume_command is not None and not split("resume-command"):
        raise UsageError("--resume-command is empty")
    return [*(split("resume-command") or flags.words), *split("resume-with")]


def _check_flags(flags: argparse.Namespace) -> None:
    from shardproof._processes.preload import NEEDS_COMPILER, find_compiler

    first, resumed = " ".join(flags.words), " ".join(_resumed_words(flags))
    if not (flags.dir or "{dir}" in first):
        raise UsageError("the command must have {dir} in it, or --dir must name its output folder")
    if "{checkpoint}" in first:
        raise UsageError("the first run has no {checkpoint}; put that into --resume-with")
    if flags.resume_ranks not in (None, flags.ranks) and "{ranks}" not in resumed:
        raise UsageError("the command must have {ranks} in it")
    if flags.dir and os.path.lexists(flags.dir):
        raise UsageError(
            f"{flags.dir} exists. shardproof empties the folder of --dir between runs, so it takes "
            "only one that it has made itself; move that one away"
        )
    for name in ("out", "scratch") if flags.dir else ():
        if (path := vars(flags)[name]) and path.resolve().is_relative_to(flags.dir.resolve()):
            raise UsageError(f"--{name} must not lie in the folder of --dir")
    inside = PurePosixPath(flags.checkpoint)
    if inside.is_absolute() or ".." in inside.parts:
        raise UsageError("--checkpoint must be a relative path inside {dir}")
    if (flags.kill or flags.kills or flags.power_cut) and not find_compiler():
        raise UsageError(f"--kill {NEEDS_COMPILER}")


def _ledger(flags: argparse.Namespace) -> Any:
    """It is the one into which `accept` writes. Nothing is shipped for a user's command."""
    from shardproof._config.project import find_project, project_settings
    from shardproof._config.settings import ledger_folders
    from shardproof._ledger.commands import CommandLedger
    from shardproof._ledger.ledger import load_ledger

    names = flags.ledger or project_settings(find_project(Path.cwd())).get("ledger")
    _, own = ledger_folders(names)
    return CommandLedger(load_ledger(own), Secrets(flags.words).command)


def _run(flags: argparse.Namespace, ledger: Any) -> Any:
    from shardproof._files.files import Workspace
    from shardproof._ledger.ledger import COMMAND_SYSTEM
    from shardproof._report.findings import verdict_of
    from shardproof._report.report import RankPair, Report, SuiteResult, is_known_loss
    from shardproof._resume.check import check
    from shardproof._resume.command import Command
    from shardproof._resume.findings import SUITE, ResumeFindings
    from shardproof._resume.folders import own_folders
    from shardproof._resume.job import ResumedJob, ResumePlan
    from shardproof._resume.kept import KeptCheckpoints

    started, kills = (
        time.monotonic(),
        flags.kills or (_USUAL_KILLS if flags.kill or flags.power_cut else 0),
    )
    resume_ranks = flags.resume_ranks or flags.ranks
    plan = ResumePlan(
        flags.steps,
        flags.ranks,
        resume_ranks,
        flags.runs,
        flags.budget,
        flags.hang_limit,
        kills,
        flags.power_cut,
        flags.seed,
        flags.checkpoint,
        flags.ignore,
    )
    hidden = Secrets(flags.words)
    with own_folders(flags.scratch, flags.dir) as (scratch, folder), Workspace() as workspace:
        command = Command(flags.words, _resumed_words(flags), scratch, folder)
        command.open_gate(workspace)
        kept = KeptCheckpoints(scratch.parent, flags.out, folder)
        replay = _replay(flags, kills)
        results = ResumeFindings(flags.ranks, replay, command.secrets, ledger, bool(flags.strict))
        with reporting_activity():
            check(ResumedJob(plan, command, results, workspace))
        findings = results.findings(kept)
    seconds = round(time.monotonic() - started, 1)
    doubts, is_new = results.collector.doubts, any(each.status == "new" for each in findings)
    is_decided = findings or (results.comparisons.made.total() and not doubts)
    restored = resume_ranks if plan.reshards else results.ranks
    known = int(bool(findings) and not is_new)
    pair = RankPair(saved=results.ranks, restored=restored, cases=1, new=int(is_new), known=known)
    return Report(
        verdict=verdict_of(findings, doubts),
        system=COMMAND_SYSTEM,
        environment=_program(flags),
        releases=[hidden.command],
        versions={"command": hidden.command},
        launch=results.method,
        seed=flags.seed,
        strict=bool(flags.strict),
        cases=command.runs,
        seconds=seconds,
        suites=[SuiteResult(name=SUITE, cases=command.runs, seconds=seconds)],
        coverage={"guarantees": dict.fromkeys(results.guarantees, 1)},
        comparisons=results.comparisons.counts(),
        rank_pairs=[pair] if is_decided else [],
        not_applicable=results.notes,
        findings=findings,
        known_losses=sum(map(is_known_loss, findings)),
        undecided=doubts,
    )


def _replay(flags: argparse.Namespace, kills: int) -> str:
    names = ("steps", "ranks", "resume-ranks", "runs", "budget", "hang-limit", "checkpoint", "dir")
    given = [(name, vars(flags)[name.replace("-", "_")]) for name in names]
    given += [(name, each) for name in ("ignore", "ledger") for each in vars(flags)[name] or ()]
    words = [f"--{name}={value}" for name, value in given if value]
    words += (
        [f"--kills={kills}" if flags.kills else "--kill", f"--seed={flags.seed}"] if kills else []
    )
    words += ["--power-cut"] if flags.power_cut else []
    words += ["--strict"] if flags.strict else []
    resuming = [
        (name, vars(flags)[name.replace("-", "_")]) for name in ("resume-with", "resume-command")
    ]
    hidden = [
        Secrets([f"--{name}", value]).command.replace(" ", "=", 1)
        for name, value in resuming
        if value
    ]
    parts = [*map(shlex.quote, words), *hidden, "--", Secrets(flags.words).command]
    return f"shardproof check-resume {' '.join(parts)}"


def _program(flags: argparse.Namespace) -> str:
    return Path(Secrets(flags.words).words[0]).name


def _describe(report: Any) -> str:
    from shardproof._report.text import describe_doubt, describe_finding, verdict_in_words
    from shardproof._resume.findings import WATCHED

    lines = [] if report.launch == WATCHED else [f"The job was judged {report.launch}."]
    lines += [f"Checked: {each}." for each in report.coverage["guarantees"]]
    lines += [f"Not compared: {each}." for each in report.not_applicable]
    for what, count in report.comparisons.items():
        lines += [f"Not compared: {what}, since {why}." for why in count.skipped]
    lines += map(describe_doubt, report.undecided)
    lines += [describe_finding(report, each) for each in report.findings]
    verdict = f"{verdict_in_words(report)}: {report.cases} runs in {report.seconds:.0f} s"
    return printable("\n".join([*lines, verdict]))
