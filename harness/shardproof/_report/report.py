"""Defines the contents of report.json. Every other output is made from these."""

from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, TypeAdapter

from shardproof._cases.case import Case
from shardproof._check.comparisons import ComparisonCount
from shardproof._check.difference import Difference
from shardproof._core import json_files
from shardproof._core.json_files import DictOf, ListOf, Record
from shardproof._core.migrations import migrate_report
from shardproof._ledger.facts import Fact
from shardproof._ledger.ledger import Category, FindingId, Severity
from shardproof._ledger.new_findings import Reach, narrowed
from shardproof._ledger.pattern import Pattern
from shardproof._processes.builds import Build
from shardproof._report.library_coverage import LibraryCoverage

MAX_REPORT_BYTES = 256 << 20
UNFINISHED = "the run has not finished: it is still going on, or it was killed"
WATCHED = "watched"  # The `launch` of a user's command that was not judged by its files.

Verdict = Literal["holds", "broken", "undecided"]


class Repeats(Record):
    """Of so many runs of a case, so many failed."""

    runs: int
    failed: int


class RankLog(Record):
    job: int  # Counted from 1, in the order in which they ran.
    rank: int
    text: str


class StepPicture(Record):
    """Shows at which steps each part of a resumed job is as in a job that never stopped."""

    steps: ListOf[int]
    # By part, a mark for each step: "=" equal, "x" different, "~" different to no effect, or " ".
    rows: DictOf[str, str]


class KeptCheckpoint(Record):
    path: str
    command: str  # It resumes the user's job from a copy.


class CrashMark(Record):
    """Gives the verdict on one crash state."""

    number: int
    verdict: str  # "new", "old", "cannot-start", "older", "nothing" or "mixed".
    words: str = ""  # How it differs from the folder after the operation, if it does.


class SaveStation(Record):
    operation: str
    marks: ListOf[CrashMark]


class SaveLine(Record):
    """Shows the operations of one save in their order, each with the states that follow it."""

    title: str
    stations: ListOf[SaveStation]


class Attachments(Record):
    """Holds what helps to understand a finding and to repeat it."""

    step: int | None = None  # Of its case, counted from 1: where it showed.
    files: DictOf[str, int] = {}  # The sizes of the files in the case's folder at that time.
    more_files: int = 0
    logs: ListOf[RankLog] = []
    script: str | None = None
    set_up: ListOf[str] = []  # What the script needs beside the system's packages.
    script_shows_bug: bool | None = None  # None if the script was not run.
    why_no_script: str | None = None
    picture: StepPicture | None = None
    checkpoint: KeptCheckpoint | None = None
    saves: ListOf[SaveLine] | None = None
    rebuild: str | None = None  # The command that makes the folder of one of their states.
    history: str | None = None  # Its path in the report's folder. A very large one is not stored.
    history_file: bytes = Field(default=b"", exclude=True, repr=False)


class Finding(Record):
    id: FindingId
    status: Literal["new", "known", "fixed"]
    suite: str
    kind: str
    title: str
    summary: str | None = None  # Of a new finding: what its differences have in common.
    case: str
    replay: str
    severity: Severity
    seen: int
    excused: bool = True  # Of a known finding: whether a ledger lets the run pass in spite of it.
    drawn: bool = True  # Whether shardproof chose its case. Otherwise a user wrote it.
    differences: ListOf[Difference] = []
    shrunk: bool = False  # Whether shrinking ended by itself, so that the trigger is all needed.
    repeats: Repeats | None = None  # With plainly launched ranks.
    plays: Repeats | None = None  # Of a regression: the candidate's that were worse than the base.
    is_partly_fixed: bool = False  # Its ledger entry's case held, but another case met it.
    met_in: ListOf[str] = []  # The digests of the cases that met it.
    twin: str | None = None  # A ledger entry that fits, but for its releases.
    workaround: str | None = None
    pattern: Pattern | None = None  # By which another run's finding is taken for the same.
    narrow_pattern: Pattern | None = None  # What `accept` puts in the ledger.
    facts: ListOf[DictOf[str, Fact]] = []  # Of a new finding, for another run's patterns to test.
    cause: str | None = None
    upstream: str | None = None
    category: Category | None = None  # Of its ledger entry.
    function: str | None = None
    grouped: ListOf[str] = []  # Other failing cases that were taken to have the same cause.
    listed_for: ListOf[str] = []  # The releases of its ledger entry.
    case_data: Case | None = None
    exhibits: Attachments = Attachments()


class Doubt(Record):
    """Describes something undecided."""

    suite: str | None = None
    reason: str
    case: str | None = None
    replay: str | None = None
    seen: int = 1
    case_data: Case | None = None


class RankPair(Record):
    """Counts the cases in which a job of so many ranks restored what one of so many had saved."""

    saved: int
    restored: int
    cases: int
    new: int  # Those that failed there with a new finding,
    known: int  # or else with a known one.


class SuiteResult(Record):
    name: str
    cases: int
    seconds: float


class PairCoverage(Record):
    """Counts pairs of choices. The earlier runs are those of the coverage file."""

    drawn: int  # In any case that was drawn, played or not, or held in an earlier run.
    played: int
    held: int
    held_ever: int
    unreached: int  # Neither played now nor held earlier.
    unreached_choices: ListOf[str] = []
    unreached_pairs: ListOf[str] = []  # The first few hundred.


class Trial(Record):
    """Says what came of one interrupted save."""

    fault: str
    rank: int
    point: int
    others: int | None = None
    operation: str | None = None  # None if the rank had fewer points, or was kept from this one.
    acknowledged: bool
    restores: DictOf[str, str]  # By label, or "latest".


class BaseSide(Record):
    """Describes what a run with --against compared its candidate with."""

    environment: str
    versions: DictOf[str, str]
    build: Build
    cases: int  # Those that it played too.
    races: int  # Those in which the candidate seemed worse, until both were played again.


class Report(Record):
    format: Literal[1] = 1
    verdict: Verdict
    system: str
    environment: str
    releases: ListOf[str]
    versions: DictOf[str, str]
    build: Build | None = None
    base: BaseSide | None = None
    restore_build: Build | None = None
    restore_environment: str | None = None
    restore_versions: DictOf[str, str] | None = None
    shims: ListOf[str] = []
    launch: str
    seed: int
    strict: bool
    cases: int
    seconds: float
    budget: float | None = None
    added_seconds: DictOf[str, float] = {}  # Those that came on top of the budget, by purpose.
    jobs: int = 1
    suites: ListOf[SuiteResult]
    not_reached: DictOf[str, ListOf[str]] = {}  # By topic, what the run planned and did not play.
    coverage: DictOf[str, DictOf[str, int]]
    comparisons: DictOf[str, ComparisonCount] = {}  # By what was compared.
    not_covered: DictOf[str, ListOf[str]] = {}
    pairs: PairCoverage | None = None
    library_code: LibraryCoverage | None = None
    max_ranks: int | None = None
    rank_pairs: ListOf[RankPair] = []
    held: ListOf[str] = []  # The digest of each case that had no difference at all.
    not_applicable: ListOf[str]
    interruptions: ListOf[Trial] = []
    findings: ListOf[Finding]
    known_losses: int = 0  # How many of the known findings lost data.
    undecided: ListOf[Doubt]

    @property
    def shown_verdict(self) -> Verdict | Literal["nothing-new"]:
        """A pass is shown as "holds" only if it met no known finding."""
        has_known = any(each.status == "known" for each in self.findings)
        return "nothing-new" if self.verdict == "holds" and has_known else self.verdict

    @property
    def exit_status(self) -> int:
        return {"holds": 0, "broken": 1, "undecided": 2}[self.verdict]


def empty_report(system: str, environment: str, seed: int, reason: str) -> Report:
    """Makes the report of a run that has not come to its first case."""
    return Report(
        verdict="undecided",
        system=system,
        environment=environment,
        releases=[],
        versions={},
        launch="none",
        seed=seed,
        strict=False,
        cases=0,
        seconds=0,
        suites=[],
        coverage={},
        not_applicable=[],
        findings=[],
        undecided=[Doubt(reason=reason)],
    )


def fails_run(finding: Finding) -> bool:
    return finding.status == "new" or (finding.status == "known" and not finding.excused)


def is_known_loss(finding: Finding) -> bool:
    """A crash, a hang or a leaked file is not counted, since no wrong state came of it."""
    is_loss = finding.severity == "silent" or finding.kind not in ("crash", "hang", "leaked-files")
    return finding.status == "known" and is_loss


def category_of(finding: Finding) -> str:
    return finding.category or "bug"


def urgency(finding: Finding) -> tuple[int, int, int]:
    return (
        ("new", "known", "fixed").index(finding.status),
        ("bug", "limitation", "intended").index(category_of(finding)),
        ("silent", "crash", "waste").index(finding.severity),
    )


def read_report(place: Path) -> Report:
    """`place` is a report's folder, or its report.json."""
    path = place if place.is_file() else place / "report.json"
    migrate = partial(migrate_report, folder=path.parent, narrow=_narrowed)
    report = json_files.read(path, Report, "report", MAX_REPORT_BYTES, migrate)
    return report.model_copy(update={"findings": sorted(report.findings, key=urgency)})


def _narrowed(pattern: Any, differences: Any) -> Pattern:
    reaches = map(Reach.of, TypeAdapter(ListOf[Difference]).validate_python(differences))
    return narrowed(Pattern.model_validate(pattern), set(reaches))
