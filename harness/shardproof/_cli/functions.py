"""Runs a command for a Python function, and gives its result a type.

The keywords go through the command's own parser, so that both accept and refuse the same values.
"""

import argparse
import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from pydantic import TypeAdapter

from shardproof._cli import check_resume as resume_command
from shardproof._cli import checkpoint_commands
from shardproof._cli.commands import parse
from shardproof._core.errors import UsageError
from shardproof._processes.outer import refuse_outer_launcher
from shardproof._report.checkpoints import diff_lines, inspection_lines
from shardproof.results import DiffResult, InspectResult, ResumeFinding, ResumeResult

Word = str | os.PathLike[str]


def check_resume(command: str | Sequence[Word], keywords: Mapping[str, Any]) -> ResumeResult:
    # These take as long to import as all that `inspect` and `diff` need.
    from shardproof._report.report import fails_run
    from shardproof._report.resume_text import checked, describe_resume, not_compared
    from shardproof._report.text import headline

    refuse_outer_launcher(shlex.join(sys.argv), None)
    try:
        words = shlex.split(command) if isinstance(command, str) else command
    except ValueError as error:
        raise UsageError(f"the command cannot be split into words: {error}") from None
    lines = {name: _as_line(keywords[name]) for name in ("resume_with", "resume_command")}
    with _parsed("check-resume", {**keywords, **lines}, words) as flags:
        flags.out = flags.out if keywords["out"] else None
        report = resume_command.run_check(flags)
    findings = tuple(
        ResumeFinding(
            id=each.id,
            title=headline(each),
            details=tuple(difference.title for difference in each.differences),
            workaround=each.workaround,
            is_accepted=not fails_run(each),
        )
        for each in report.findings
    )
    return ResumeResult(
        exit_status=report.exit_status,
        text=describe_resume(report),
        verdict=report.shown_verdict,
        findings=findings,
        checked=tuple(checked(report)),
        not_compared=tuple(not_compared(report)),
        undecided=tuple(each.reason for each in report.undecided),
        page=flags.out and flags.out / "report.html",
    )


def inspect(checkpoint: Word, keywords: Mapping[str, Any]) -> InspectResult:
    with _parsed("inspect", {**keywords, "json": True}, [checkpoint]) as flags:
        result = checkpoint_commands.inspected(flags)
    fields = _with_outcome(result, inspection_lines(result)) | {"notes": result}
    return TypeAdapter(InspectResult).validate_python(fields)


def diff(first: Word, second: Word, keywords: Mapping[str, Any]) -> DiffResult:
    with _parsed("diff", {**keywords, "json": True}, [first, second]) as flags:
        result = checkpoint_commands.compared(flags)
    return TypeAdapter(DiffResult).validate_python(_with_outcome(result, diff_lines(result)))


@contextmanager
def _parsed(
    command: str, keywords: Mapping[str, Any], operands: Sequence[Word]
) -> Iterator[argparse.Namespace]:
    words = [word for name, value in keywords.items() for word in _as_flags(name, value)]
    try:
        yield parse([command, *words, "--", *map(str, operands)])
    except OSError as error:  # The command takes it for bad input too.
        raise UsageError(str(error)) from error


def _as_flags(name: str, value: Any) -> list[str]:
    flag = f"--{name.replace('_', '-')}"
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    if isinstance(value, Mapping):
        return [f"{flag}={key}={each}" for key, each in value.items()]
    is_one = isinstance(value, str | os.PathLike | int | float)
    return [f"{flag}={each}" for each in ([value] if is_one else value)]


def _as_line(words: str | Sequence[Word] | None) -> str | None:
    return words if words is None or isinstance(words, str) else shlex.join(map(str, words))


def _with_outcome(result: dict[str, Any], lines: Iterator[str]) -> dict[str, Any]:
    status, text = checkpoint_commands.status_of(result), checkpoint_commands.as_text(lines)
    return result | {"exit_status": status, "text": text}
