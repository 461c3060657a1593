"""The command `check-resume`."""

import argparse
import secrets
import shlex
import time
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from shardproof._core.errors import UsageError
from shardproof._core.options import MAX_RANKS, REPORT_FOLDER, number
from shardproof._core.progress import conclude, printable, reporting_activity, say
from shardproof._core.redaction import Secrets

_USUAL_KILLS = 4
_SYSTEM = "command"


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "check-resume",
        help="test whether your training command resumes exactly",
        usage="%(prog)s --steps K [OPTIONS] -- COMMAND",
        description="COMMAND trains until its total step count is {steps}, saves into {dir}, and "
        "resumes if {dir} holds a checkpoint. It may also take {ranks}. It is run with no shell.",
        allow_abbrev=False,
    )
    parser.set_defaults(command=_check_resume)
    ranks, add = number(int, 1, MAX_RANKS), parser.add_argument
    add("--steps", metavar="K", type=number(int, 2, 10**12), required=True, help="of a whole run")
    add("--ranks", metavar="N", type=ranks, default=1, help="the value of {ranks} (default: 1)")
    add("--resume-ranks", metavar="M", type=ranks, help="also resume on so many ranks")
    add("--kill", action="store_true", help="also kill the job inside a save, and run it again")
    add("--kills", metavar="N", type=number(int, 1), help=f"so often (default: {_USUAL_KILLS})")
    add("--runs", metavar="N", type=number(int, 6, 1000), help="more try more stops (default: 6)")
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
    add("--seed", metavar="N", type=number(int, 0), help="from which the kills are drawn")
    add("--scratch", metavar="DIR", type=Path, help="where the checkpoints go (default: temporary)")
    add("--out", metavar="DIR", type=Path, default=Path(REPORT_FOLDER), help="for the report")
    add("words", metavar="COMMAND", nargs="+", help="such as: python train.py {dir} {steps}")


def _check_resume(flags: argparse.Namespace) -> int:
    from shardproof._report.folder import claimed_folder, withdraw_pass
    from shardproof._report.outputs import add_to_step_summary
    from shardproof._report.report import UNFINISHED, empty_report

    try:
        _check_flags(flags)
    except UsageError as error:
        withdraw_pass(flags.out, str(error))
        raise
    flags.seed = secrets.randbelow(10**6) if flags.seed is None else flags.seed
    unfinished = empty_report(_SYSTEM, _program(flags), flags.seed, UNFINISHED)
    with claimed_folder(flags.out, unfinished) as folder:
        report = _run(flags)
        try:
            folder.write(report)
        except UsageError:
            say(_describe(report))  # The runs may have taken hours.
            raise
    add_to_step_summary(report)
    return conclude(f"\n{_describe(report)}\nPage: {flags.out / 'report.html'}", report.exit_status)


def _check_flags(flags: argparse.Namespace) -> None:
    from shardproof._processes.preload import NEEDS_COMPILER, find_compiler

    reshards = flags.resume_ranks not in (None, flags.ranks)
    for name in ["{dir}", "{steps}", *["{ranks}"] * reshards]:
        if not any(name in word for word in flags.words):
            raise UsageError(f"the command must have {name} in it")
    inside = PurePosixPath(flags.checkpoint)
    if inside.is_absolute() or ".." in inside.parts:
        raise UsageError("--checkpoint must be a relative path inside {dir}")
    if (flags.kill or flags.kills) and not find_compiler():
        raise UsageError(f"--kill {NEEDS_COMPILER}")


def _run(flags: argparse.Namespace) -> Any:
    from shardproof._files.files import Workspace
    from shardproof._report.report import RankPair, Report, SuiteResult
    from shardproof._resume.check import check
    from shardproof._resume.command import Command
    from shardproof._resume.job import Concluded, Job, Plan
    from shardproof._resume.results import Results
    from shardproof._resume.states import States
    from shardproof._search.launchers import temporary_folder

    started, kills = time.monotonic(), flags.kills or _USUAL_KILLS * flags.kill
    resume_ranks = flags.resume_ranks or flags.ranks
    plan = Plan(
        flags.steps,
        flags.ranks,
        resume_ranks,
        flags.runs,
        flags.budget,
        flags.hang_limit,
        kills,
        flags.seed,
    )
    results = Results(flags.ranks, _replay(flags, kills), Secrets(flags.words))
    with Workspace() as workspace, reporting_activity():
        scratch = workspace.enter_context(temporary_folder(flags.scratch, "--scratch"))
        command = Command(flags.words, Path(scratch).resolve(), workspace)
        with suppress(Concluded):
            check(Job(plan, command, States(flags.checkpoint, flags.ignore, workspace), results))
    seconds, failed = round(time.monotonic() - started, 1), len(results.findings)
    has_compared = failed or any(each.made for each in results.comparisons.values())
    pair = RankPair(saved=flags.ranks, restored=resume_ranks, cases=1, new=failed, known=0)
    return Report(
        verdict="broken" if failed else "undecided" if results.doubts else "holds",
        system=_SYSTEM,
        environment=_program(flags),
        releases=[],
        versions={"command": Secrets(flags.words).command},
        launch="plain",
        seed=flags.seed,
        strict=False,
        cases=command.runs,
        seconds=seconds,
        suites=[SuiteResult(name="resume", cases=command.runs, seconds=seconds)],
        coverage={"guarantees": dict.fromkeys(results.guarantees, 1)},
        comparisons=results.comparisons,
        rank_pairs=[pair] if has_compared and (failed or not results.doubts) else [],
        not_applicable=results.notes,
        findings=results.findings,
        undecided=results.doubts,
    )


def _replay(flags: argparse.Namespace, kills: int) -> str:
    names = ("steps", "ranks", "resume-ranks", "runs", "budget", "hang-limit", "checkpoint")
    given = [(name, vars(flags)[name.replace("-", "_")]) for name in names]
    given += [("ignore", each) for each in flags.ignore]
    words = [f"--{name}={value}" for name, value in given if value]
    words += [f"--kills={kills}", f"--seed={flags.seed}"] * bool(kills)
    return f"shardproof check-resume {shlex.join(words)} -- {Secrets(flags.words).command}"


def _program(flags: argparse.Namespace) -> str:
    return Path(Secrets(flags.words).words[0]).name


def _describe(report: Any) -> str:
    from shardproof._report.text import describe_doubt, describe_finding

    lines = [f"Checked: {each}." for each in report.coverage["guarantees"]]
    lines += [f"Not compared: {each}." for each in report.not_applicable]
    for what, count in report.comparisons.items():
        lines += [f"Not compared: {what}, since {why}." for why in count.skipped]
    lines += map(describe_doubt, report.undecided)
    lines += [describe_finding(report, each) for each in report.findings]
    verdict = f"{report.verdict.upper()}: {report.cases} runs in {report.seconds:.0f} s"
    return printable("\n".join([*lines, verdict]))
