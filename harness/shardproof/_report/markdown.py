"""Writes a report as Markdown: a summary for CI, and bug reports to paste upstream."""

import re
import textwrap
from collections.abc import Iterator

from shardproof._core import json_files
from shardproof._core.progress import printable
from shardproof._core.words import plural
from shardproof._report.grid import grid
from shardproof._report.library_coverage import describe_share
from shardproof._report.report import Finding, Report, fails_run
from shardproof._report.resume_text import describe_runs, describe_scope, is_of_a_command
from shardproof._report.sides import (
    describe_commit,
    describe_compared,
    describe_place,
    describe_sides,
    describe_unbuilt,
    sides_of,
)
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
    blocks += map(text, describe_sides(report))
    if report.restore_versions and case and case.environments:
        blocks.append(f"Restored with: {text(describe_versions(report.restore_versions))}")
    if case:
        steps = (
            f"1. **{text(lane.title)}:** "
            + text("; then ".join(f"{each.do} {each.detail}" for each in lane.entries))
            for lane in lanes(case, finding)
        )
        blocks += ["## Steps", f"Model: {text(describe_model(case, finding))}", "\n".join(steps)]
    blocks += ["## What goes wrong", code("\n".join(describe_differences(finding)))]
    blocks += map(text, describe_reach(finding))
    blocks += [f"**{name}:** {text(note)}" for name, note in notes_of(finding).items()]
    blocks.append("## To reproduce")
    if script:
        needs = text(describe_set_up(finding)) or "The script needs only the packages above."
        blocks += [
            f"{needs} Its status is 1 while the bug is there. It is also a pytest test.",
            code(script_command(finding), "sh"),
            f"<details><summary>{finding.id}.py</summary>",
            code(script, "python"),
            "</details>",
        ]
    else:
        blocks.append(code(finding.replay, "sh"))
        if case:
            stored = code(json_files.encoded(case).decode(), "json")
            blocks += [f"<details><summary>{finding.id}.json</summary>", stored, "</details>"]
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
    if is_of_a_command(report):
        yield from _resume_blocks(report)
        return
    yield f"## shardproof: {text(report.system)} in {text(report.environment)}\n"
    yield f"**{describe_verdict(report)}**\n"
    if unbuilt := describe_unbuilt(report):
        yield f"> {text(unbuilt)}\n"
    yield from _change_blocks(report) if report.base else _search_blocks(report)
    covered = code(describe_coverage(report))
    yield f"\n<details><summary>Covered</summary>\n\n{covered}\n\n</details>"


def _resume_blocks(report: Report) -> Iterator[str]:
    yield "## shardproof check-resume\n"
    yield f"**{describe_runs(report)}**\n"
    yield from (f"{code(command, 'sh')}\n" for command in report.releases)
    yield from (f"{code(describe_finding(report, each))}\n" for each in report.findings)
    yield from (f"{code(describe_doubt(each))}\n" for each in report.undecided)
    yield from (f"- {text(line)}" for line in describe_scope(report))


def _change_blocks(report: Report) -> Iterator[str]:
    """Reads as a comment on a pull request: what the change breaks and mends comes first."""
    if regressions := [each for each in report.findings if each.status == "new"]:
        yield "### Regressions\n"
    for each in regressions:
        _, _, below_the_title = describe_finding(report, each, verbose=False).partition("\n")
        details = code(textwrap.dedent(below_the_title))
        yield f"- `{each.id}`: {text(headline(each))}\n\n{textwrap.indent(details, '  ')}\n"
    if fixes := [x for x in report.findings if x.status == "fixed" or x.is_partly_fixed]:
        yield "### Fixes\n"
    for each in fixes:
        partly = " (only in its own case: others still meet it)" if each.is_partly_fixed else ""
        yield f"- `{each.id}`: {text(headline(each))}{partly}\n"
    if report.undecided:
        yield "### Undecided\n"
    yield from (f"{code(describe_doubt(doubt))}\n" for doubt in report.undecided)
    yield "### What was compared\n"
    yield from _table_of_sides(report)
    unreached = (f"Not reached, {each}." for each in describe_unreached(report))
    yield from (f"- {text(line)}" for line in [*describe_compared(report), *unreached])
    if shared := [each for each in report.findings if each.status == "known"]:
        listed = "\n".join(f"- `{each.id}`: {text(headline(each))}" for each in shared)
        heading = f"{plural(len(shared), 'finding')} on both sides"
        yield f"\n<details><summary>{heading}</summary>\n\n{listed}\n\n</details>"


def _table_of_sides(report: Report) -> Iterator[str]:
    rows = [
        [role, build.version, describe_commit(build), build.hash, describe_place(build, place)]
        for role, place, build in sides_of(report)
    ]
    if rows:
        lines = (f"| {' | '.join(map(text, row))} |\n" for row in rows)
        yield "| Side | Version | Commit | Files | Where |\n|---|---|---|---|---|\n" + "".join(
            lines
        )


def _search_blocks(report: Report) -> Iterator[str]:
    yield from (f"{text(side)}.\n" for side in describe_sides(report))
    if added := describe_added_time(report):
        yield f"{text(added)}\n"
    if report.library_code:
        yield f"{text(describe_share(report.library_code))}\n"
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
