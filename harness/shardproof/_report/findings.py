"""Collects the findings and doubts of a run, each once, and gives the verdict that follows.

It does not know how they were found. A failure comes as an `Occurrence`, which need not have a
case, and the ledger comes as a function from a difference to the entries that explain it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from shardproof._cases.case import Case
from shardproof._check.difference import Difference
from shardproof._core import json_files
from shardproof._ledger.ledger import LedgerEntry, Severity
from shardproof._ledger.new_findings import Reach, narrowed
from shardproof._play.cluster import CaseCluster
from shardproof._report.patterns import describe_pattern
from shardproof._report.report import Attachments, Doubt, Finding, Verdict, fails_run, urgency

_SEVERITY_OF: dict[str, Severity] = {"crash": "crash", "hang": "crash", "leaked-files": "waste"}
_FROM_ENTRY = {"id", "title", "severity", "cause", "workaround", "upstream", "category", "function"}
_MOST_GROUPED = 50

Known = list[tuple[LedgerEntry, Difference]]


@dataclass(frozen=True)
class Occurrence:
    """Describes one failure: what differed, and the case that led to it, if there is one."""

    suite: str
    differences: list[Difference]
    case: Case | None = None
    cluster: CaseCluster | None = None  # It has the history.
    is_drawn: bool = True


def sort_by_ledger(
    differences: Iterable[Difference], entries_of: Callable[[Difference], list[LedgerEntry]]
) -> tuple[Known, list[Difference]]:
    """Returns the known differences, once for each entry that explains them, and the new ones."""
    known: Known = []
    new: list[Difference] = []
    for difference in differences:
        if entries := entries_of(difference):
            known += [(entry, difference) for entry in entries]
        else:
            new.append(difference)
    return known, new


def by_entry(known: Known) -> list[tuple[LedgerEntry, list[Difference]]]:
    entries = {entry.id: entry for entry, _ in known}.values()
    return [(entry, [each for owner, each in known if owner is entry]) for entry in entries]


def severity_of(difference: Difference) -> Severity:
    return _SEVERITY_OF.get(difference.kind, "silent")


def verdict_of(findings: Iterable[Finding], doubts: list[Doubt]) -> Verdict:
    return "broken" if any(map(fails_run, findings)) else "undecided" if doubts else "holds"


class FindingsCollector:
    def __init__(self, replay_command: Callable[[str, str], str]) -> None:
        """`replay_command` is given a suite, and the path of a case in the report or else ""."""
        self._replay_command = replay_command
        self._findings: dict[str, Finding] = {}
        self._doubts: dict[str, Doubt] = {}
        self._shown: dict[str, Occurrence] = {}  # The one that each finding is reported with.
        self._reaches: defaultdict[str, set[Reach]] = defaultdict(set)
        self._replaced_by: dict[str, str] = {}
        self._met_in: defaultdict[str, dict[str, None]] = defaultdict(dict)  # Digests of cases.
        self._fixed: set[str] = set()  # Even if another case still meets them.

    @property
    def findings(self) -> list[Finding]:
        def completed(finding: Finding) -> Finding:
            is_partly_fixed = finding.status == "known" and finding.id in self._fixed
            more = {"met_in": list(self._met_in[finding.id]), "is_partly_fixed": is_partly_fixed}
            return finding.model_copy(update=more)

        return sorted(map(completed, self._findings.values()), key=urgency)

    @property
    def doubts(self) -> list[Doubt]:
        return list(self._doubts.values())

    def add_new(self, name: str, occurrence: Occurrence, **details: Any) -> None:
        """`details` are fields of the finding, and overrule what its first difference says."""
        if self.count_repeat(name, occurrence.case):
            return
        first = occurrence.differences[0]
        described = {
            "kind": first.kind,
            "title": first.title,
            "summary": describe_pattern(occurrence.differences),
            "severity": severity_of(first),
        }
        self._show(name, occurrence, id=name, status="new", seen=1, **described | details)

    def add_known(self, entry: LedgerEntry, occurrence: Occurrence, is_excused: bool) -> None:
        """It is shown with a case that fails the run, or else the entry's own, or the smallest."""

        def rank(each: Occurrence, is_excused: bool) -> tuple[bool, bool, int]:
            if each.case is None or entry.case is None:
                return is_excused, True, 0
            return is_excused, each.case.steps != entry.case.steps, each.case.size

        # A case in which a race strikes says nothing about a run in which it does not.
        self.count_repeat(entry.id, None if entry.race else occurrence.case)
        shown, earlier = self._shown.get(entry.id), self._findings.get(entry.id)
        if shown and earlier and rank(shown, earlier.excused) <= rank(occurrence, is_excused):
            return
        self._show(
            entry.id,
            occurrence,
            status="known",
            kind=occurrence.differences[0].kind,
            seen=earlier.seen if shown and earlier else 1,
            excused=is_excused,
            **_fields_of(entry),
        )

    def add_fixed(self, entry: LedgerEntry, case: Case) -> None:
        self._fixed.add(entry.id)
        if entry.id not in self._findings:
            kinds = entry.forms[0]["kind"]
            self._findings[entry.id] = Finding(
                status="fixed",
                kind=str(kinds[0] if isinstance(kinds, list) else kinds),
                seen=0,
                **_fields_of(entry),
                **self._where(entry.id, case.suite, case),
            )

    def add_doubt(
        self,
        reason: str,
        case: Case | None = None,
        suite: str | None = None,
        name: str | None = None,
    ) -> None:
        """Unless they are named, doubts whose reasons have the same first line count as one."""
        name = name or json_files.digest(reason.partition("\n")[0])
        if not self.count_repeat(name):
            where = self._where(f"undecided-{name}", case.suite, case) if case else {"suite": suite}
            self._doubts[name] = Doubt(reason=reason, **where)

    def count_repeat(self, name: str, case: Case | None = None) -> bool:
        """Counts one more failure for a finding or doubt, and says whether there is such a one."""
        name = self._replaced_by.get(name, name)
        if case:
            self.note_case(name, case)
        if (finding := self._findings.get(name)) and finding.status != "fixed":
            self._update(name, seen=finding.seen + 1)
        elif doubt := self._doubts.get(name):
            self._doubts[name] = doubt.model_copy(update={"seen": doubt.seen + 1})
        else:
            return False
        return True

    def note_reach(self, name: str, differences: Iterable[Difference]) -> None:
        """Widens the pattern that `accept` stores for a new finding, so that it covers these."""
        self._reaches[name].update(map(Reach.of, differences))
        if (finding := self._findings.get(name)) and finding.pattern:
            self._update(name, narrow_pattern=narrowed(finding.pattern, self._reaches[name]))

    def add_lookalike(self, name: str, case: Case | None) -> None:
        """Lets a new finding stand for another failure too, which is taken to have its cause."""
        self.count_repeat(name, case)
        listed = [f"{case.suite}: {case.summary()}"] if case else []
        self._update(name, grouped=(self._findings[name].grouped + listed)[:_MOST_GROUPED])

    def replace(self, larger: str, by: str) -> None:
        """Drops a new finding in favour of one of the same look, which takes over its count."""
        old = self._findings.pop(larger)
        del self._shown[larger]
        self._update(by, seen=self._findings[by].seen + old.seen - 1, grouped=old.grouped)
        self.add_lookalike(by, old.case_data)
        self._met_in[by] |= self._met_in[larger]
        self._replaced_by = {k: by if v == larger else v for k, v in self._replaced_by.items()}
        self._replaced_by[larger] = by

    def note_case(self, name: str, case: Case) -> None:
        """Records that a finding was met in the case, which may have been shrunk since."""
        self._met_in[name][case.digest()] = None

    def add_attachments(self, gather: Callable[[Finding, Occurrence], Attachments]) -> None:
        for name, occurrence in self._shown.items():
            self._update(name, exhibits=gather(self._findings[name], occurrence))

    def _show(self, name: str, occurrence: Occurrence, **fields: Any) -> None:
        self._shown[name] = occurrence
        self._findings[name] = Finding(
            differences=occurrence.differences,
            drawn=occurrence.is_drawn,
            **self._where(name, occurrence.suite, occurrence.case),
            **fields,
        )

    def _update(self, name: str, **fields: Any) -> None:
        self._findings[name] = self._findings[name].model_copy(update=fields)

    def _where(self, name: str, suite: str, case: Case | None) -> dict[str, Any]:
        path = f"cases/{name}.json" if case else ""
        replay = self._replay_command(suite, path)
        return {"suite": suite, "case": path, "replay": replay, "case_data": case}


def _fields_of(entry: LedgerEntry) -> dict[str, Any]:
    return {"listed_for": entry.releases, **entry.model_dump(include=_FROM_ENTRY)}
