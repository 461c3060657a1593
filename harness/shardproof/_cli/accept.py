"""Accepts a finding of a report into the user's own ledger."""

import re
from pathlib import Path

from shardproof._cases.case import Case
from shardproof._core import json_files
from shardproof._core.errors import UsageError
from shardproof._findings.ledger import Entry
from shardproof._findings.narrow import Reach, narrowed
from shardproof._reports.report import read_report


def accept(finding_or_case: str, out: Path, ledger: Path) -> tuple[Path, Entry]:
    """`finding_or_case` is an id in the report at `out`, or a case file inside some report."""
    name = finding_or_case.strip().lower()
    if name.endswith(".json"):
        case_path = Path(finding_or_case).absolute()
        name, out = case_path.stem, case_path.parent.parent
    report = read_report(out)
    new = {finding.id: finding for finding in report.findings if finding.status == "new"}
    finding = new.get(name)
    if finding is None or finding.pattern is None:
        raise UsageError(f"{out} has no new finding {name!r}; it has {', '.join(new) or 'none'}")
    # A report of an earlier release has only the differences of one case to go by.
    pattern = finding.narrow_pattern or narrowed(
        finding.pattern, set(map(Reach.of, finding.differences))
    )
    path = ledger / f"{finding.id}.json"
    if path.exists():
        # The user may have edited the entry since, so it is only added to.
        entry = json_files.read(path, Entry, "ledger entry")
        unlisted = [each for each in pattern.symptoms if each not in entry.symptoms]
        releases = list(dict.fromkeys([*entry.releases, *report.releases]))
        entry = entry.model_copy(
            update={"releases": releases, "symptoms": entry.symptoms + unlisted}
        )
    else:
        entry = Entry(
            id=finding.id,
            title=re.sub(r": \d+( of \d+)? rows", ": rows", finding.title),  # Counts will differ.
            systems=[report.system],
            releases=report.releases,
            severity=finding.severity,
            workaround=finding.workaround,
            symptoms=pattern.symptoms,
            trigger=pattern.trigger,
            case=finding.case_data or json_files.read(out / finding.case, Case, "case"),
        )
    json_files.write(path, entry)
    return path, entry
