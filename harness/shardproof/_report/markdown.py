"""Writes a report as Markdown: a summary for CI, and bug reports to paste upstream."""

import re
from collections.abc import Iterator

from shardproof._core.progress import printable
from shardproof._report.grid import grid
from shardproof._report.report import Finding, Report, fails_run
from shardproof._report.text import (
    describe_added_time,
    describe_comparisons,
    describe_coverage,
    describe_differences,
    describe_doubt,
    describe_finding,
    describe_gaps,
    describe_reach,
    describe_set_up,
    describe_unreached,
    describe_verdict,
    describe_versions,
    headline,
    notes_of,
    script_command,
)
from shardproof._report.timeline import describe_model, lanes

SUMMARY_BYTES = 1 << 20  # GitHub drops a step's summary if it is any larger.
SIGNATURE = "Found by shardproof."
_CUT = "\n\nThe rest does not fit here. It is in report.html.\n"


def summary(report: Report, room: int = SUMMARY_BYTES) -> str:
    """Returns as many whole blocks as fit in `room` bytes, the most urgent first."""
    blocks: list[str] = []
    for block in _summary_blocks(report):
        room -= len(block.encode()) + 1
        if room < len(_CUT):
            return "\n".join(blocks) + _CUT if blocks else ""
        blocks.append(block)
    return "\n".join(blocks) + "\n"


def bug_report(report: Report, finding: Finding) -> str:
    case, script = finding.case_data, finding.exhibits.script
    blocks = [
        f"# {text(headline(finding))}",
        f"Versions: {text(describe_versions(report.versions))}",
    ]
    if report.restore_versions and case and case.environments:
        blocks.append(f"Restored with: {text(describe_versions(report.restore_versions))}")
    if case:
        steps = (
            f"1. **{text(lane.title)}:** "
            + text("; then ".join(f"{each.do} {each.detail}" for each in lane.entries))
            for lane in lanes(case)
        )
        blocks += ["## Steps", f"Model: {text(describe_model(case))}", "\n".join(steps)]
    blocks += ["## What goes wrong", code("\n".join(describe_differences(finding)))]
    blocks += map(text, describe_reach(finding))
    blocks += [f"**{name}:** {text(note)}" for name, note in notes_of(finding).items()]
    blocks.append("## To reproduce")
    if script:
        needs = text(describe_set_up(finding)) or "The script needs only the packages above."
        blocks += [
            f"{needs} Its status is 1 while the bug is there.",
            code(script_command(finding), "sh"),
            f"<details><summary>{finding.id}.py</summary>",
            code(script, "python"),
            "</details>",
        ]
    else:
        blocks.append(code(finding.replay, "sh"))
    return "\n\n".join([*blocks, SIGNATURE]) + "\n"


def text(words: str) -> str:
    """Puts words on one line, and keeps them from being markup, a link, a mention or an emoji."""
    escaped = re.sub(r"[\\`*_\[\]<>&|~$!#]", r"\\\g<0>", printable(" ".join(words.split("\n"))))
    # GitHub finds these even after escapes, but not across a comment.
    return re.sub(r"@|\\#(?=\d)|:(?=\S)|www(?=\.)", r"\g<0><!---->", escaped)


def code(source: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", source))])
    return f"{fence}{language}\n{printable(source).rstrip()}\n{fence}"


def _summary_blocks(report: Report) -> Iterator[str]:
    yield f"## shardproof: {text(report.system)} in {text(report.environment)}\n"
    yield f"**{describe_verdict(report)}**\n"
    if added := describe_added_time(report):
        yield f"{text(added)}\n"
    for unreached in describe_unreached(report):
        yield f"Not reached, {text(unreached)}.\n"
    if report.findings:
        yield "| Status | Severity | Finding | What happens |\n|---|---|---|---|"
    for each in report.findings:
        status = "**new**" if each.status == "new" else each.status
        severity = ", ".join(filter(None, [each.severity, each.category]))
        yield f"| {status} | {severity} | `{each.id}` | {text(headline(each))} |"
    for doubt in report.undecided:
        yield f"\n{code(describe_doubt(doubt))}"
    for finding in filter(fails_run, report.findings):
        yield f"\n{code(describe_finding(report, finding))}"
    if rows := grid(report):
        lines = [["Saved by \\ restored by", *map(str, rows)], ["---"] * (1 + len(rows))]
        lines += [[str(saved), *(x.words for x in cells)] for saved, cells in rows.items()]
        yield "\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)
    for line in describe_comparisons(report):
        yield f"\nComparisons of {text(line)}."
    if gaps := describe_gaps(report):
        yield f"\nNot covered: {text('; '.join(gaps))}."
    covered = code(describe_coverage(report))
    yield f"\n<details><summary>Covered</summary>\n\n{covered}\n\n</details>"
