"""Accepts a finding of a report, or an entry of the shipped ledger, into the user's own ledger."""

import re
from contextlib import suppress
from pathlib import Path

from shardproof._core import json_files
from shardproof._core.errors import UsageError
from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._ledger.ledger import LedgerEntry, load_ledger, read_entry
from shardproof._report.report import Report, read_report
from shardproof._report.text import headline


def accept(finding_or_case: str, out: Path, ledger: Path) -> tuple[Path, LedgerEntry]:
    """`finding_or_case` is an id, or a case file inside some report."""
    name = finding_or_case.strip().lower()
    if name.endswith(".json"):
        case_path = Path(finding_or_case).absolute()
        name, out = case_path.stem, case_path.parent.parent
    entry = _entry_for(name, out)
    path = ledger / f"{entry.id}.json"
    # The same bug may have been accepted for another system or model, with another trigger.
    if path.exists() and not set(entry.systems) <= set(read_entry(path).systems):
        path = ledger / f"{entry.id}.{json_files.digest(*entry.systems)}.json"
    if path.exists():
        # The user may have edited the entry since, so it is only added to.
        stored = read_entry(path)
        unlisted = [each for each in entry.symptoms if each not in stored.symptoms]
        releases = list(dict.fromkeys([*stored.releases, *entry.releases]))
        entry = stored.model_copy(
            update={"releases": releases, "symptoms": stored.symptoms + unlisted}
        )
    json_files.write(path, entry)
    return path, entry


def _entry_for(name: str, out: Path) -> LedgerEntry:
    """A shipped entry needs no report, since a test that fails on one writes none."""
    shipped = next((each for each in load_ledger([LEDGER_FOLDER]) if each.id == name), None)
    if not shipped:
        return _from_report(name, read_report(out), out)
    if not shipped.case:
        raise UsageError(
            f"{name} is only a likely cause, and excuses nothing; accept the finding of "
            "check-resume that names it, by that finding's own id"
        )
    with suppress(UsageError):  # On another release or model, a new finding has the entry's id.
        return _from_report(name, read_report(out), out)
    return shipped


def _from_report(name: str, report: Report, out: Path) -> LedgerEntry:
    new = {finding.id: finding for finding in report.findings if finding.status == "new"}
    finding = new.get(name)
    if finding is None or (pattern := finding.narrow_pattern) is None:
        raise UsageError(f"{out} has no new finding {name!r}; it has {', '.join(new) or 'none'}")
    if finding.case and finding.case_data is None:
        raise UsageError(f"cannot accept {name}, because its case {out / finding.case} is missing")
    return LedgerEntry(
        id=finding.id,
        # The count will differ from case to case.
        title=re.sub(r"of [\d,]+ rows", "of several rows", headline(finding)),
        systems=[report.system],
        releases=report.releases,
        severity=finding.severity,
        workaround=finding.workaround,
        symptoms=pattern.symptoms,
        trigger=pattern.trigger,
        case=finding.case_data,
    )
