"""Collects a run's findings and doubts, each once, with the case files that they point to."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from shardproof import _files
from shardproof._cases.case import Case
from shardproof._findings.ledger import Entry, Severity
from shardproof._findings.pattern import Pattern
from shardproof._reports.report import Doubt, Finding, Repeats
from shardproof._state.difference import Difference

_STATUSES = ("new", "known", "fixed")
_SEVERITIES = ("silent", "crash", "waste")
_SEVERITY_OF: dict[str, Severity] = {"crash": "crash", "hang": "crash", "leaked-files": "waste"}


class Results:
    def __init__(
        self, out: Path | None, replay_flags: Sequence[str], replayed: Path | None
    ) -> None:
        self._out = out
        self._replay_flags = replay_flags
        self._replayed = replayed
        self._findings: dict[str, Finding] = {}
        self._doubts: dict[str, Doubt] = {}

    @property
    def findings(self) -> list[Finding]:
        def urgency(finding: Finding) -> tuple[int, int]:
            return _STATUSES.index(finding.status), _SEVERITIES.index(finding.severity)

        return sorted(self._findings.values(), key=urgency)

    @property
    def doubts(self) -> list[Doubt]:
        return list(self._doubts.values())

    def count_repeat(self, name: str) -> bool:
        """Count one more case for a finding or doubt, if the run has it already."""
        if (finding := self._findings.get(name)) and finding.status != "fixed":
            self._findings[name] = finding.model_copy(update={"seen": finding.seen + 1})
        elif doubt := self._doubts.get(name):
            self._doubts[name] = doubt.model_copy(update={"seen": doubt.seen + 1})
        else:
            return False
        return True

    def add_new(
        self,
        name: str,
        case: Case,
        differences: list[Difference],
        repeats: Repeats,
        pattern: Pattern,
        twin: Entry | None,
    ) -> None:
        first = differences[0]
        if not self.count_repeat(name):
            path, replay = self._keep(name, case)
            self._findings[name] = Finding(
                id=name,
                status="new",
                suite=case.suite,
                kind=first.kind,
                title=first.title,
                case=path,
                replay=replay,
                severity=_SEVERITY_OF.get(first.kind, "silent"),
                seen=1,
                differences=differences,
                repeats=repeats,
                twin=twin.id if twin else None,
                workaround=twin.workaround if twin else None,
                pattern=pattern,
            )

    def add_known(self, entry: Entry, case: Case, differences: list[Difference]) -> None:
        if not self.count_repeat(entry.id):
            self._add_entry(entry, "known", case, differences)

    def add_fixed(self, entry: Entry, case: Case) -> None:
        if entry.id not in self._findings:
            self._add_entry(entry, "fixed", case, [])

    def add_doubt(self, reason: str, case: Case | None = None, name: str | None = None) -> None:
        name = name or _files.digest(reason.partition("\n")[0])
        if not self.count_repeat(name):
            path, replay = self._keep(f"undecided-{name}", case) if case else (None, None)
            suite = case.suite if case else None
            self._doubts[name] = Doubt(suite=suite, reason=reason, case=path, replay=replay)

    def _add_entry(
        self,
        entry: Entry,
        status: Literal["known", "fixed"],
        case: Case,
        differences: list[Difference],
    ) -> None:
        path, replay = self._keep(entry.id, case)
        kinds = [each.kind for each in differences] or entry.symptoms[0]["kind"]
        self._findings[entry.id] = Finding(
            id=entry.id,
            status=status,
            suite=case.suite,
            kind=str(kinds[0] if isinstance(kinds, list) else kinds),
            title=entry.title,
            case=path,
            replay=replay,
            severity=entry.severity,
            seen=1 if differences else 0,
            differences=differences,
            workaround=entry.workaround,
        )

    def _keep(self, name: str, case: Case) -> tuple[str, str]:
        """Write the case. Returns its path within the report, and the command that replays it."""
        relative = f"cases/{name}.json"
        if self._out:
            _files.write(self._out / relative, case)
        path = self._out / relative if self._out else self._replayed
        return relative, shlex.join(["shardproof", "replay", str(path), *self._replay_flags])
