"""Writes everything that is made from a report."""

import os
import re
from pathlib import Path

from shardproof import _files
from shardproof._progress import say
from shardproof._reports.junit import junit_xml
from shardproof._reports.markdown import SUMMARY_BYTES, bug_report, summary
from shardproof._reports.page import page
from shardproof._reports.report import Doubt, Finding, Report


def write_outputs(report: Report, folder: Path) -> None:
    _files.write_text(folder / "junit.xml", junit_xml(report))
    _files.write_text(folder / "report.html", page(report))
    _files.write_text(folder / "summary.md", summary(report))
    for finding in report.findings:
        if finding.status != "fixed":
            _files.write_text(folder / "findings" / f"{finding.id}.md", bug_report(report, finding))
        if finding.exhibits.script:
            _files.write_text(folder / "findings" / f"{finding.id}.py", finding.exhibits.script)
    with_cases: list[Finding | Doubt] = [*report.findings, *report.undecided]
    for each in with_cases:
        # A case that is there may have been edited. A path in a report may lead anywhere.
        is_ours = re.fullmatch(r"cases/[a-z0-9][a-z0-9.-]*\.json", each.case or "")
        if is_ours and each.case_data and not (path := folder / is_ours[0]).exists():
            _files.write(path, each.case_data)
    if step_summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        _add_to_step_summary(report, Path(step_summary))


def _add_to_step_summary(report: Report, path: Path) -> None:
    """The limit is for the whole step, whose other commands may have written there too."""
    try:
        with path.open("ab") as file:
            file.write(summary(report, SUMMARY_BYTES - file.tell()).encode())
    except OSError as error:
        say(f"shardproof: cannot write to GITHUB_STEP_SUMMARY ({path}): {error.strerror}")
