"""Examines one case: runs its suite's body, and sorts the differences into known and new."""

import time
import traceback
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from shardproof._assertions.examination import Examination
from shardproof._cases.case import Case
from shardproof._check.comparisons import Comparisons
from shardproof._check.difference import Difference
from shardproof._config.suites import Suite
from shardproof._core.budget import OutOfTime
from shardproof._core.errors import Undecided
from shardproof._core.progress import activity
from shardproof._ledger.catalogue import Catalogue
from shardproof._ledger.ledger import LedgerEntry
from shardproof._play.cluster import CaseCluster
from shardproof._play.history import Play
from shardproof._report.findings import Known, sort_by_ledger

if TYPE_CHECKING:
    from shardproof._search.both_sides import BothSides


@dataclass
class Outcome:
    suite: Suite
    case: Case
    cluster: CaseCluster
    comparisons: Comparisons
    differences: list[Difference] = field(default_factory=list)  # The next two sort them.
    known: Known = field(default_factory=list)
    new: list[Difference] = field(default_factory=list)
    undecided: str | None = None
    cut_short: str | None = None  # What was going on when the budget ended.
    seconds: float = 0
    is_drawn: bool = False  # Whether shardproof chose the case, or the one that it was cut from.
    fixed: list[LedgerEntry] = field(default_factory=list)  # The findings that it shows to be gone.
    sides: "BothSides | None" = None  # In a run with --against, all plays of the case.

    @property
    def is_decided(self) -> bool:
        return not (self.undecided or self.cut_short)

    @property
    def play(self) -> Play | None:
        """The play of the case itself, if it came to a decision."""
        return next(iter(self.cluster.history.plays), None) if self.is_decided else None

    @property
    def holds(self) -> bool:
        is_conclusive = not (self.cut_short or self.comparisons.why_inconclusive)
        return is_conclusive and not (self.undecided or self.new or self.known)

    @property
    def step(self) -> object:
        """Names the step of its first new difference."""
        return _step_of(self.new[0])

    def by_step(self) -> list["Outcome"]:
        """The steps of a history or chain can break for different reasons, so each stands alone."""
        groups: dict[object, list[Difference]] = {}
        for each in self.new:
            groups.setdefault(_step_of(each), []).append(each)
        return [replace(self, new=group) for group in groups.values()]

    def __str__(self) -> str:
        if self.cut_short:
            return f"cut short by the budget ({self.cut_short})"
        if self.undecided:
            return "undecided"
        if self.new:
            return f"{'WORSE than BASE' if self.sides else 'BROKEN'} ({self.new[0].kind})"
        if self.known:
            return f"{'as on BASE' if self.sides else 'known'} ({self.known[0][0].id})"
        if self.sides and self.fixed:
            return f"holds, and BASE does not ({self.fixed[0].id})"
        why = self.comparisons.why_inconclusive
        return f"skipped ({why})" if why else "holds"


def _step_of(difference: Difference) -> object:
    setting = difference.setting
    return (setting.step_number, setting.step) if setting.step_number else setting.resaved


def examine(
    suite: Suite, case: Case, cluster: CaseCluster, catalogue: Catalogue, goes_on: bool = False
) -> Outcome:
    """A suite stops at its first new difference, unless it `goes_on` as it does after a known."""
    started = time.monotonic()
    entries_of = partial(catalogue.known, case)
    examination = Examination(cluster, lambda each: goes_on or entries_of(each))
    outcome = Outcome(suite, case, cluster, examination.comparisons)
    try:
        with activity(f"{case.suite}, {case.summary()}"):
            outcome.differences = examination.perform(suite.body, case)
    except OutOfTime as stage:
        outcome.cut_short = str(stage)
    except (Undecided, OSError) as reason:
        outcome.undecided = str(reason)
    except Exception as error:
        outcome.undecided = f"shardproof failed: {error!r}\n{traceback.format_exc()}"
    outcome.known, outcome.new = sort_by_ledger(outcome.differences, entries_of)
    outcome.seconds = time.monotonic() - started
    return outcome
