"""The command `check-resume`."""

import argparse
import os
import secrets
import shlex
import time
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from shardproof._cli.command_help import add_parser
from shardproof._core.errors import UsageError
from shardproof._core.options import MAX_RANKS, OWN_LEDGER, REPORT_FOLDER, flag, number
from shardproof._core.progress import conclude, printable, reporting_activity, say
from shardproof._core.redaction import Secrets
from shardproof._core.signals import release_signals

if TYPE_CHECKING:
    from shardproof._report.report import Report

_USUAL_KILLS = 500
_RANKS = number(int, 1, MAX_RANKS)
_FLAGS: dict[str, dict[str, Any]] = {
    "--resume-with": flag(
        "ARGS", "arguments that only resumed runs get, such as '--from {checkpoint}'"
    ),
    "--resume-command": flag("COMMAND", "another command for resumed runs"),
    "--dir": flag(
        "PATH", "the job's fixed output folder, in place of {dir}; it must not exist", type=Path
    ),
    "--steps": flag(
        "K",
        "how many steps to watch, and the value of {steps} (default: 20 after each save)",
        type=number(int, 2, 10**12),
    ),
    "--ranks": flag("N", "the value of {ranks} (default: 1)", type=_RANKS, default=1),
    "--resume-ranks": flag("M", "also resume on this many ranks", type=_RANKS),
    "--kill": {"action": "store_true", "help": "also try every state that a crash can leave"},
    "--power-cut": {"action": "store_true", "help": "as --kill, and also lose what was not synced"},
    "--kills": flag(
        "N",
        f"as --kill, with an even sample of at most this many states (default: {_USUAL_KILLS})",
        type=number(int, 1),
    ),
    "--seed": flag("N", "shifts that sample (default: random)", type=number(int, 0)),
    "--runs": flag(
        "N",
        "each run past the default resumes once more, from the run before (default: 4)",
        type=number(int, 4, 1000),
    ),
    "--budget": flag(
        "SECONDS", "make as many runs as will fit in this time", type=number(float, 0, 10**7)
    ),
    "--hang-limit --timeout": flag(
        "SECONDS",
        "the time limit of one run (default: an hour for the first, and then ten times what that "
        "took, but at least 2 minutes)",
        type=number(float, 0.1),
    ),
    "--checkpoint": flag(
        "PATH", "where the checkpoint lies inside {dir} (default: all of it)", default=""
    ),
    "--ignore": flag(
        "PATTERN",
        "leave out an object, a file or a key, such as 'ema' or 'log*'; may repeat",
        action="append",
        default=[],
    ),
    "--ledger": flag(
        "DIR", f"the findings that you have accepted (default: {OWN_LEDGER})", action="append"
    ),
    "--strict": {"action": "store_true", "help": "fail on accepted findings too"},
    "--scratch": flag(
        "DIR",
        "where the job's folders go, which need three times the room of what it writes "
        "(default: the temporary folder)",
        type=Path,
    ),
    "--out": flag(
        "DIR",
        f"where the report goes (default: {REPORT_FOLDER})",
        type=Path,
        default=Path(REPORT_FOLDER),
    ),
}


def add_command(commands: Any) -> None:
    parser = add_parser(commands, "check-resume", usage="%(prog)s [OPTIONS] -- COMMAND")
    parser.set_defaults(command=_check_resume)
    for name, details in _FLAGS.items():
        parser.add_argument(*name.split(), **details)
    parser.add_argument("words", metavar="COMMAND", nargs="+", help="your training command")

    parser = add_parser(commands, "rebuild")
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
    from shardproof._report.resume_text import describe_resume

    report = run_check(flags)
    page = printable(f"Page: {flags.out / 'report.html'}")
    return conclude(f"\n{describe_resume(report)}\n{page}", report.exit_status)


def run_check(flags: argparse.Namespace) -> "Report":
    """Without `out`, which only the Python function may leave out, the check leaves no files."""
    from shardproof._ledger.ledger import COMMAND_SYSTEM
    from shardproof._report.folder import claimed_folder, withdraw_pass
    from shardproof._report.outputs import add_to_step_summary
    from shardproof._report.report import UNFINISHED, empty_report
    from shardproof._report.resume_text import describe_resume

    try:
        _check_flags(flags)
        ledger = _ledger(flags)
    except UsageError as error:
        if flags.out:
            withdraw_pass(flags.out, str(error))
        raise
    flags.seed = secrets.randbelow(10**6) if flags.seed is None else flags.seed
    if not flags.out:
        return _run(flags, ledger)
    unfinished = empty_report(COMMAND_SYSTEM, _program(flags), flags.seed, UNFINISHED)
    with claimed_folder(flags.out, unfinished) as folder:
        release_signals()
        report = _run(flags, ledger)
        try:
            folder.write(report)
        except UsageError:
            say(describe_resume(report))  # The runs may have taken hours.
            raise
    add_to_step_summary(report)
    return report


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


def _run(flags: argparse.Namespace, ledger: Any) -> "Report":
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
        kept = KeptCheckpoints(scratch.parent, flags.out, folder) if flags.out else None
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
    given = [each for each in given if each != ("ranks", 1)]  # It is the default.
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
