"""A report in words, for the terminal and for failure messages."""

import textwrap
from collections.abc import Iterator

from shardproof._core.progress import printable
from shardproof._reports.report import Doubt, Finding, PairCoverage, Report
from shardproof._state.difference import Difference

_SHOWN_DIFFERENCES = 6
_SHOWN_CHOICES = 8
_LOG_LINES = 15


def describe_finding(finding: Finding) -> str:
    lines = describe_differences(finding) if finding.status == "new" else []
    if finding.repeats:
        runs, failed = finding.repeats.runs, finding.repeats.failed
        lines.append(f"It failed in {failed} of {runs} plainly launched runs.")
    if finding.twin:
        lines.append(f"It looks like {finding.twin}, which no ledger excuses here.")
    if finding.cause and finding.status == "new":
        lines.append(finding.cause)
    if finding.workaround and finding.status != "fixed":
        lines.append(f"Workaround: {finding.workaround}")
    lines.append(finding.replay)
    return _block(f"{finding.status.upper()} {finding.id}: {finding.title}", lines)


def describe_differences(finding: Finding) -> list[str]:
    shown = finding.differences[:_SHOWN_DIFFERENCES]
    lines = [line for difference in shown for line in _difference_lines(difference)]
    hidden = len(finding.differences) - len(shown)
    return lines + [f"... and {hidden} more in report.json"] * bool(hidden)


def script_command(finding: Finding) -> str:
    has_two_environments = bool(finding.case_data and finding.case_data.environments)
    return f"python {finding.id}.py" + " PYTHON_THAT_RESTORES" * has_two_environments


def describe_doubt(doubt: Doubt) -> str:
    headline, *details = doubt.reason.strip().split("\n")
    times = f" ({doubt.seen} times)" if doubt.seen > 1 else ""
    return _block(f"UNDECIDED{times}: {headline}", [*details, *filter(None, [doubt.replay])])


def describe_coverage(report: Report) -> str:
    lines = [f"versions: {describe_versions(report.versions)}"]
    if report.restore_versions:
        versions = describe_versions(report.restore_versions)
        lines.append(f"restored in {report.restore_environment}: {versions}")
    lines += [f"compatibility shim: {shim}" for shim in report.shims]
    lines += [f"seed: {report.seed}", f"launch: {report.launch}", f"jobs: {report.jobs}"]
    counts = {"suites": {suite.name: suite.cases for suite in report.suites}, **report.coverage}
    for topic, values in counts.items():
        listed = ", ".join(f"{value} ({count:,})" for value, count in values.items())
        lines.append(f"{topic.replace('_', ' ')}: {listed or 'none'}")
    lines += [f"pairs of choices: {describe_pairs(report.pairs)}"] if report.pairs else []
    lines += [f"not covered: {gap}" for gap in describe_gaps(report)]
    lines += [f"not applicable: {what}" for what in report.not_applicable]
    return _block(f"Covered, for {report.system} in {report.environment}:", lines)


def describe_pairs(pairs: PairCoverage) -> str:
    words = f"{pairs.drawn:,} drawn, {pairs.played:,} played, {pairs.held:,} held"
    if pairs.held_ever > pairs.held:
        words += f" ({pairs.held_ever:,} with earlier runs)"
    words += f", {pairs.unreached:,} never reached"
    if choices := pairs.unreached_choices:
        more = f" and {len(choices) - _SHOWN_CHOICES} more" * (len(choices) > _SHOWN_CHOICES)
        words += f", among them all with {'; '.join(choices[:_SHOWN_CHOICES])}{more}"
    return words


def describe_gaps(report: Report) -> list[str]:
    gaps = report.not_covered.items()
    return [f"{topic.replace('_', ' ')} {', '.join(values)}" for topic, values in gaps]


def describe_comparisons(report: Report) -> list[str]:
    lines = []
    for what, count in report.comparisons.items():
        skipped = [f"{number:,} skipped because {why}" for why, number in count.skipped.items()]
        lines.append(
            ", ".join([f"{what}: {count.planned:,} planned", f"{count.made:,} made", *skipped])
        )
    return lines


def describe_unreached(report: Report) -> list[str]:
    return [f"{topic}: {'; '.join(items)}" for topic, items in report.not_reached.items()]


def describe_added_time(report: Report) -> str:
    """Empty if nothing came on top of a budget."""
    added = [f"{seconds:.0f} s for {purpose}" for purpose, seconds in report.added_seconds.items()]
    if not added or report.budget is None:
        return ""
    return f"On top of the budget of {report.budget:g} s came {', and '.join(added)}."


def describe_verdict(report: Report) -> str:
    statuses = [finding.status for finding in report.findings]
    tally = ", ".join(f"{statuses.count(status)} {status}" for status in ("new", "known", "fixed"))
    return (
        f"{report.verdict.upper()}: {report.cases} case{'s' * (report.cases != 1)} in "
        f"{report.seconds:.0f} s; findings: {tally}; undecided: {len(report.undecided)}"
    )


def describe_report(report: Report) -> str:
    # The most urgent comes last, where the eye lands in a terminal.
    findings = [describe_finding(finding) for finding in reversed(report.findings)]
    doubts = [describe_doubt(doubt) for doubt in report.undecided]
    unreached = describe_unreached(report)
    blocks = [describe_coverage(report), *findings, *doubts]
    blocks += [_block("Comparisons:", describe_comparisons(report))] * bool(report.comparisons)
    blocks += [_block("Not reached:", unreached) if unreached else "", describe_added_time(report)]
    return "\n\n".join([*filter(None, blocks), describe_verdict(report)])


def describe_versions(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def _difference_lines(difference: Difference) -> Iterator[str]:
    yield f"{difference.kind}: {difference.title}"
    for example in difference.examples:
        yield f"  {example}"
    if difference.log:
        yield "\n".join(f"  | {line}" for line in _abridge(difference.log.strip().splitlines()))


def _abridge(lines: list[str]) -> list[str]:
    """Keeps both ends: a traceback has its cause last, and a dump of a hung stack has it first."""
    if len(lines) <= 2 * _LOG_LINES:
        return lines
    return [*lines[:_LOG_LINES], "... (the rest is in report.json)", *lines[-_LOG_LINES:]]


def _block(headline: str, lines: list[str]) -> str:
    return printable("\n".join([headline, *(textwrap.indent(line, "  ") for line in lines)]))
