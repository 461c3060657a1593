"""Makes the files of a report's folder, and recognises those that no one has edited since.

A file that is written for people ends with a seal, which is a comment with a digest of the rest. So
it is recognised whichever release worded it. Cases and scripts need no seal, because report.json
holds their contents.
"""

import hashlib
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path

from shardproof._core import json_files
from shardproof._core.progress import say
from shardproof._play.stored_history import is_history
from shardproof._report.junit import junit_xml
from shardproof._report.markdown import SIGNATURE, SUMMARY_BYTES, bug_report, summary
from shardproof._report.page import page
from shardproof._report.report import Doubt, Finding, Report

OVERVIEWS: dict[str, Callable[[Report], str]] = {
    "junit.xml": junit_xml,
    "report.html": page,
    "summary.md": summary,
}
_SEAL = b"<!-- Written by shardproof, which replaces this file unless it is edited: %s -->\n"
# The first release did not seal its overviews, so they are recognised by their outline.
_UNSEALED = {
    "junit.xml": rb'<\?xml [^>]*>\n<testsuites tests="[^>]*>\n'
    rb'  <testsuite name="shardproof" time=(?!.*<testsuite ).*</testsuites>\n',
    "report.html": rb"\s*<!doctype html>\n[^\0]{,400}<title>[^<]* shardproof</title>.*</html>\n?",
    "summary.md": rb"## shardproof: [^\n]*\n\n\*\*(HOLDS|BROKEN|UNDECIDED)"
    rb".*(</details>|It is in report\.html\.)\n",
}


def overviews(report: Report) -> dict[str, bytes]:
    """Returns the files that describe the whole run, by name."""
    texts = {name: f"{make(report).rstrip()}\n\n" for name, make in OVERVIEWS.items()}
    return {name: _sealed(json_files.encoded(text)) for name, text in texts.items()}


def is_unedited(name: str, content: bytes, expected: Collection[bytes | None]) -> bool:
    """Says whether a file is as shardproof wrote it. `expected` is what it is known to write."""
    if name in OVERVIEWS:
        return _is_sealed(content) or bool(re.fullmatch(_UNSEALED[name], content, re.S))
    if name.endswith(".history"):  # It is compressed, so no one edits it.
        return is_history(content)
    if name.endswith(".md"):
        return _is_sealed(content) or _sealed(content) in expected
    return content in expected


def is_unsealed_bug_report(name: str, content: bytes) -> bool:
    """Earlier releases did not seal bug reports, so there is no telling whether one was edited."""
    has_seal = _SEAL.partition(b"%s")[0] in content
    return name.endswith(".md") and SIGNATURE.encode() in content and not has_seal


def _sealed(body: bytes) -> bytes:
    return body + _SEAL % hashlib.sha256(body).hexdigest()[:16].encode()


def _is_sealed(content: bytes) -> bool:
    return content == _sealed(content[: -len(_sealed(b""))])


def files_of_findings(report: Report) -> dict[str, bytes]:
    """Returns the bug reports, scripts, histories and cases, by their paths in the folder.

    report.json does not hold the histories, so those of a report that was read are empty.
    """
    files = {}
    for finding in report.findings:
        if finding.status != "fixed":
            body = json_files.encoded(bug_report(report, finding))
            files[f"findings/{finding.id}.md"] = _sealed(body)
        if finding.exhibits.script:
            files[f"findings/{finding.id}.py"] = json_files.encoded(finding.exhibits.script)
        if finding.exhibits.history:
            files[f"findings/{finding.id}.history"] = finding.exhibits.history_file
    with_cases: list[Finding | Doubt] = [*report.findings, *report.undecided]
    for each in with_cases:
        # A path in a report may lead anywhere.
        is_ours = re.fullmatch(r"cases/[a-z0-9][a-z0-9.-]*\.json", each.case or "")
        if is_ours and each.case_data:
            files[is_ours[0]] = json_files.encoded(each.case_data)
    return files


def add_to_step_summary(report: Report) -> None:
    """GitHub limits the summary of the whole step, to which other commands may have added."""
    if not (path := os.environ.get("GITHUB_STEP_SUMMARY")):
        return
    try:
        with Path(path).open("ab") as file:
            file.write(summary(report, SUMMARY_BYTES - file.tell()).encode())
    except OSError as error:
        say(f"shardproof: cannot write to GITHUB_STEP_SUMMARY ({path}): {error.strerror}")
