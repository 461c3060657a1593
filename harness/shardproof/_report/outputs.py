"""Everything that is made from a report."""

import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from shardproof._core import json_files
from shardproof._core.progress import say
from shardproof._report.junit import junit_xml
from shardproof._report.markdown import SUMMARY_BYTES, bug_report, summary
from shardproof._report.page import page
from shardproof._report.report import Doubt, Finding, Report

OVERVIEWS: dict[str, Callable[[Report], str]] = {
    "junit.xml": junit_xml,
    "report.html": page,
    "summary.md": summary,
}
# An overview ends with a digest of the rest, so it can be recognised whatever its wording is.
_SEAL = b"<!-- Written by shardproof, which replaces this file unless it is edited: %s -->\n"
# The first release wrote no such line.
_UNSEALED = {
    "junit.xml": rb'<\?xml [^>]*>\n<testsuites tests="[^>]*>\n'
    rb'  <testsuite name="shardproof" time=(?!.*<testsuite ).*</testsuites>\n',
    "report.html": rb"\s*<!doctype html>\n[^\0]{,400}<title>[^<]* shardproof</title>.*</html>\n?",
    "summary.md": rb"## shardproof: [^\n]*\n\n\*\*(HOLDS|BROKEN|UNDECIDED)"
    rb".*(</details>|It is in report\.html\.)\n",
}


def overviews(report: Report) -> dict[str, bytes]:
    """The contents of each, by its name."""
    texts = {name: f"{make(report).rstrip()}\n\n" for name, make in OVERVIEWS.items()}
    bodies = {name: json_files.encoded(text) for name, text in texts.items()}
    return {name: body + _seal_of(body) for name, body in bodies.items()}


def is_overview(name: str, content: bytes) -> bool:
    """Whether shardproof wrote it, and no one has edited it since."""
    body = content[: -len(_seal_of(b""))]
    return content == body + _seal_of(body) or bool(re.fullmatch(_UNSEALED[name], content, re.S))


def _seal_of(body: bytes) -> bytes:
    return _SEAL % hashlib.sha256(body).hexdigest()[:16].encode()


def files_of_findings(report: Report) -> dict[str, bytes]:
    """The contents of each, by its path in the report's folder."""
    files = {}
    for finding in report.findings:
        if finding.status != "fixed":
            files[f"findings/{finding.id}.md"] = json_files.encoded(bug_report(report, finding))
        if finding.exhibits.script:
            files[f"findings/{finding.id}.py"] = json_files.encoded(finding.exhibits.script)
    with_cases: list[Finding | Doubt] = [*report.findings, *report.undecided]
    for each in with_cases:
        # A path in a report may lead anywhere.
        is_ours = re.fullmatch(r"cases/[a-z0-9][a-z0-9.-]*\.json", each.case or "")
        if is_ours and each.case_data:
            files[is_ours[0]] = json_files.encoded(each.case_data)
    return files


def add_to_step_summary(report: Report) -> None:
    """The limit is for the whole step, whose other commands may have written there too."""
    if not (path := os.environ.get("GITHUB_STEP_SUMMARY")):
        return
    try:
        with Path(path).open("ab") as file:
            file.write(summary(report, SUMMARY_BYTES - file.tell()).encode())
    except OSError as error:
        say(f"shardproof: cannot write to GITHUB_STEP_SUMMARY ({path}): {error.strerror}")
