"""Puts the report of `check-resume` into words."""

from shardproof._core.progress import printable
from shardproof._core.words import plural
from shardproof._ledger.ledger import COMMAND_SYSTEM
from shardproof._report.report import WATCHED, Report
from shardproof._report.text import describe_doubt, describe_finding, verdict_in_words


def is_of_a_command(report: Report) -> bool:
    return report.system == COMMAND_SYSTEM


def checked(report: Report) -> list[str]:
    return list(report.coverage.get("guarantees", ()))


def not_compared(report: Report) -> list[str]:
    counts = report.comparisons.items()
    return report.not_applicable + [f"{x}, since {y}" for x, count in counts for y in count.skipped]


def describe_method(report: Report) -> str:
    """It is empty for a job that was watched, and for one that was never resumed."""
    is_by_files = report.cases > 1 and report.launch != WATCHED
    return f"The job was judged {report.launch}." if is_by_files else ""


def describe_runs(report: Report) -> str:
    return f"{verdict_in_words(report)}: {plural(report.cases, 'run')} in {report.seconds:.0f} s"


def describe_scope(report: Report) -> list[str]:
    lines = [describe_method(report), *(f"Checked: {each}." for each in checked(report))]
    return [*filter(None, lines), *(f"Not compared: {each}." for each in not_compared(report))]


def describe_resume(report: Report) -> str:
    blocks = ["\n".join(describe_scope(report)), *map(describe_doubt, report.undecided)]
    blocks += [describe_finding(report, each) for each in report.findings]
    return printable("\n\n".join(filter(None, [*blocks, describe_runs(report)])))
