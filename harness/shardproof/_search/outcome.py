"""Examines one case: runs its suite's body, and sorts the differences into known and new."""

import time
import traceback
from dataclasses import dataclass, field, replace
from functools import partial

from shardproof._assertions.examination import Examination
from shardproof._cases.case import Case
from shardproof._check.comparisons import Comparisons
from shardproof._check.difference import Difference
from shardproof._config.suites import Suite
from shardproof._core.budget import OutOfTime
from shardproof._core.errors import Undecided
from shardproof._core.progress import activity
from shardproof._ledger.catalogue import Catalogue
from shardproof._play.cluster import CaseCluster
from shardproof._play.history import Play
from shardproof._report.findings import Known, sort_by_ledger


@dataclass
class Outcome:
    suite: Suite
    case: Case
    cluster: CaseCluster
    comparisons: Comparisons
    known: Known = field(default_factory=list)
    new: list[Difference] = field(default_factory=list)
    undecided: str | None = None
    cut_short: str | None = None  # What was going on when the budget ended.
    seconds: float = 0
    is_drawn: bool = False  # Whether shardproof chose the case, or the one that it was cut from.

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

    def by_step(self) -> list["Outcome"]:
        """The steps of a history or chain can break for different reasons, so each stands alone."""
        groups: dict[object, list[Difference]] = {}
        for each in self.new:
            step = each.setting.step_number
            groups.setdefault(
                (step, each.setting.step) if step else each.setting.resaved, []
            ).append(each)
        return [replace(self, new=group) for group in groups.values()]

    def __str__(self) -> str:
        if self.cut_short:
            return f"cut short by the budget ({self.cut_short})"
        if self.undecided:
            return "undecided"
        if self.new:
            return f"BROKEN ({self.new[0].kind})"
        if self.known:
            return f"known ({self.known[0][0].id})"
        why = self.comparisons.why_inconclusive
        return f"skipped ({why})" if why else "holds"


def examine(suite: Suite, case: Case, cluster: CaseCluster, catalogue: Catalogue) -> Outcome:
    started = time.monotonic()
    entries_of = partial(catalogue.known, case)
    examination = Examination(cluster, entries_of)
    outcome = Outcome(suite, case, cluster, examination.comparisons)
    differences = []
    try:
        with activity(f"{case.suite}, {case.summary()}"):
            differences = examination.perform(suite.body, case)
    except OutOfTime as stage:
        outcome.cut_short = str(stage)
    except (Undecided, OSError) as reason:
        outcome.undecided = str(reason)
    except Exception as error:
        outcome.undecided = f"shardproof failed: {error!r}\n{traceback.format_exc()}"
    outcome.known, outcome.new = sort_by_ledger(differences, entries_of)
    outcome.seconds = time.monotonic() - started
    return outcome
