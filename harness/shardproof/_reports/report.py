"""The contents of report.json. Every other output is made from these."""

from typing import Literal

from shardproof._files import Record
from shardproof._findings.ledger import FindingId, Severity
from shardproof._findings.pattern import Pattern
from shardproof._state.difference import Difference

Verdict = Literal["holds", "broken", "undecided"]


class Repeats(Record):
    """Of so many plainly launched runs, so many failed."""

    runs: int
    failed: int


class Finding(Record):
    id: FindingId
    status: Literal["new", "known", "fixed"]
    suite: str
    kind: str
    title: str
    case: str
    replay: str
    severity: Severity
    seen: int
    differences: list[Difference] = []
    repeats: Repeats | None = None
    twin: str | None = None  # A ledger entry that fits, but for its releases.
    workaround: str | None = None
    pattern: Pattern | None = None  # What `accept` puts in the ledger.


class Doubt(Record):
    """Something undecided."""

    suite: str | None = None
    reason: str
    case: str | None = None
    replay: str | None = None
    seen: int = 1


class SuiteResult(Record):
    name: str
    cases: int
    seconds: float


class Trial(Record):
    """What came of one interrupted save."""

    fault: str
    rank: int
    point: int
    others: int | None = None
    operation: str | None = None  # None if the rank had fewer points, or was kept from this one.
    acknowledged: bool
    restores: dict[str, str]  # By label, or "latest".


class Report(Record):
    format: Literal[1] = 1
    verdict: Verdict
    system: str
    environment: str
    releases: list[str]
    versions: dict[str, str]
    restore_environment: str | None = None
    restore_versions: dict[str, str] | None = None
    shims: list[str] = []
    launch: str
    seed: int
    strict: bool
    cases: int
    seconds: float
    suites: list[SuiteResult]
    coverage: dict[str, dict[str, int]]
    not_applicable: list[str]
    interruptions: list[Trial] = []
    findings: list[Finding]
    undecided: list[Doubt]

    @property
    def exit_status(self) -> int:
        return {"holds": 0, "broken": 1, "undecided": 2}[self.verdict]


def fails_run(finding: Finding, strict: bool) -> bool:
    return finding.status == "new" or (strict and finding.status == "known")
