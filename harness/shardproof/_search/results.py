"""Collects a run's findings and doubts, each once."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, Literal

from shardproof._cases.case import Case
from shardproof._config.settings import Settings
from shardproof._core import json_files
from shardproof._core.redaction import Secrets
from shardproof._ledger.ledger import LedgerEntry, Severity
from shardproof._ledger.likeness import look_alike
from shardproof._ledger.narrow import Reach, narrowed
from shardproof._ledger.remedies import Advice
from shardproof._report.patterns import describe_pattern
from shardproof._report.report import Attachments, Doubt, Finding, urgency
from shardproof._search.attachments import Occurrence, size_of
from shardproof._state.difference import Difference

_SEVERITY_OF: dict[str, Severity] = {"crash": "crash", "hang": "crash", "leaked-files": "waste"}
_MOST_GROUPED = 50


class Results:
    def __init__(self, settings: Settings) -> None:
        self.held: dict[str, None] = {}
        self._settings = settings
        self._findings: dict[str, Finding] = {}
        self._occurrences: dict[str, Occurrence] = {}
        self._reaches: defaultdict[str, set[Reach]] = defaultdict(set)
        self._cut_short: set[str] = set()  # New findings whose shrinking was cut short.
        self._absorbed: dict[str, str] = {}  # For each that gave way to a smaller one, that one.
        self._doubts: dict[str, Doubt] = {}

    @property
    def findings(self) -> list[Finding]:
        return sorted(self._findings.values(), key=urgency)

    @property
    def doubts(self) -> list[Doubt]:
        return list(self._doubts.values())

    def add_attachments(self, gather: Callable[[Finding, Occurrence], Attachments]) -> None:
        for name, occurrence in self._occurrences.items():
            self._update(name, exhibits=gather(self._findings[name], occurrence))

    def note_reach(self, name: str, differences: Iterable[Difference]) -> None:
        self._reaches[name].update(map(Reach.of, differences))
        if (finding := self._findings.get(name)) and finding.pattern:
            self._update(name, narrow_pattern=narrowed(finding.pattern, self._reaches[name]))

    def count_repeat(self, name: str) -> bool:
        """Count one more case for a finding or doubt, if the run has it already."""
        name = self._absorbed.get(name, name)
        if (finding := self._findings.get(name)) and finding.status != "fixed":
            self._update(name, seen=finding.seen + 1)
        elif doubt := self._doubts.get(name):
            self._doubts[name] = doubt.model_copy(update={"seen": doubt.seen + 1})
        else:
            return False
        return True

    def group_of(self, differences: list[Difference], is_cut_short: bool) -> str | None:
        """The new finding that likely has the same cause. Two shrunk cases speak for themselves."""
        for name, finding in self._findings.items():
            may_differ_by_chance = name in self._cut_short or is_cut_short
            is_open = finding.status == "new" and not finding.twin and may_differ_by_chance
            if is_open and look_alike(finding.differences, differences):
                return name
        return None

    def is_smaller(self, case: Case, than: str) -> bool:
        return size_of(case) < size_of(self._occurrences[than].case)

    def add_to_group(self, name: str, case: Case) -> None:
        finding = self._findings[name]
        grouped = [*finding.grouped, f"{case.suite}: {case.summary()}"][:_MOST_GROUPED]
        self._update(name, seen=finding.seen + 1, grouped=grouped)

    def note_cut_short(self, name: str) -> None:
        self._cut_short.add(name)

    def absorb(self, name: str, larger: str) -> None:
        """The finding `name` stands for the other from now on."""
        old, case = self._findings.pop(larger), self._occurrences.pop(larger).case
        self._update(name, seen=self._findings[name].seen + old.seen - 1, grouped=old.grouped)
        self.add_to_group(name, case)
        self._absorbed = {k: name if v == larger else v for k, v in self._absorbed.items()}
        self._absorbed[larger] = name

    def add_new(
        self,
        name: str,
        occurrence: Occurrence,
        twin: LedgerEntry | None,
        advice: Advice,
        **details: Any,
    ) -> None:
        first = occurrence.differences[0]
        if not self.count_repeat(name):
            self._occurrences[name] = occurrence
            self._findings[name] = Finding(
                id=name,
                status="new",
                kind=first.kind,
                title=first.title,
                summary=describe_pattern(occurrence.differences),
                severity=_SEVERITY_OF.get(first.kind, "silent"),
                seen=1,
                differences=occurrence.differences,
                twin=twin.id if twin else None,
                cause=advice.cause,
                workaround=advice.workaround,
                **self._keep(name, occurrence.case),
                **details,
            )

    def add_known(
        self, entry: LedgerEntry, occurrence: Occurrence, is_excused: bool, is_drawn: bool
    ) -> None:
        """It is shown with a case that fails the run, or else the entry's own, or the smallest."""

        def rank(each: Occurrence, is_excused: bool) -> tuple[bool, bool, int]:
            return is_excused, each.case.steps != entry.case.steps, size_of(each.case)

        self.count_repeat(entry.id)
        shown, earlier = self._occurrences.get(entry.id), self._findings.get(entry.id)
        if shown and earlier and rank(shown, earlier.excused) <= rank(occurrence, is_excused):
            return
        seen = earlier.seen if shown and earlier else 1
        self._occurrences[entry.id] = occurrence
        self._add_entry(entry, "known", occurrence.case, occurrence.differences[0].kind, seen)
        self._update(
            entry.id, differences=occurrence.differences, excused=is_excused, drawn=is_drawn
        )

    def add_fixed(self, entry: LedgerEntry, case: Case) -> None:
        if entry.id not in self._findings:
            kinds = entry.symptoms[0]["kind"]
            self._add_entry(
                entry, "fixed", case, str(kinds[0] if isinstance(kinds, list) else kinds), 0
            )

    def add_doubt(
        self,
        reason: str,
        case: Case | None = None,
        name: str | None = None,
        suite: str | None = None,
    ) -> None:
        name = name or json_files.digest(reason.partition("\n")[0])
        if not self.count_repeat(name):
            kept = self._keep(f"undecided-{name}", case) if case else {"suite": suite}
            self._doubts[name] = Doubt(reason=reason, **kept)

    def _add_entry(
        self,
        entry: LedgerEntry,
        status: Literal["known", "fixed"],
        case: Case,
        kind: str,
        seen: int,
    ) -> None:
        told = {
            "id",
            "title",
            "severity",
            "cause",
            "workaround",
            "upstream",
            "category",
            "function",
        }
        self._findings[entry.id] = Finding(
            status=status,
            kind=kind,
            seen=seen,
            listed_for=entry.releases,
            **entry.model_dump(include=told),
            **self._keep(entry.id, case),
        )

    def _update(self, name: str, **fields: Any) -> None:
        self._findings[name] = self._findings[name].model_copy(update=fields)

    def _keep(self, name: str, case: Case) -> dict[str, Any]:
        relative = f"cases/{name}.json"
        settings = self._settings
        path = settings.out / relative if settings.out else settings.case_path
        source = settings.suites[case.suite].source
        flags = [*(["--suite", source] if source else []), *settings.replay_flags]
        replay = Secrets(["shardproof", "replay", str(path), *flags]).command
        return {"suite": case.suite, "case": relative, "replay": replay, "case_data": case}
