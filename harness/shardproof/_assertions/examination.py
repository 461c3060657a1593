"""Runs a suite's body on one case, and collects what its assertions find."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hypothesis.errors import UnsatisfiedAssumption

from shardproof._cases.case import Case
from shardproof._check.comparisons import Comparisons
from shardproof._check.difference import Difference
from shardproof._check.failures import failures
from shardproof._check.saves import altered_rows
from shardproof._core.budget import OutOfTime
from shardproof._core.errors import Undecided
from shardproof._play.cluster import CaseCluster
from shardproof._play.history import Play, Restored, Saved
from shardproof._play.location import Location

_OWN_ASSERTIONS = "what the suite's own code asserts"
_SHOWN_DIFFERENCES = 8


class StateDiffers(AssertionError):
    def __init__(
        self, differences: Sequence[Difference], case: Case | None = None, notes: Sequence[str] = ()
    ) -> None:
        self.differences = list(differences)
        lines = [f"in the case with {case.summary()}:" if case else "the states differ:"]
        for each in differences[:_SHOWN_DIFFERENCES]:
            lines += [f"{each.kind}: {each.description}", *(f"  {x}" for x in each.examples)]
            lines += [f"  | {line}" for line in (each.log or "").splitlines()]
        if len(differences) > _SHOWN_DIFFERENCES:
            lines.append(f"... and {len(differences) - _SHOWN_DIFFERENCES} more")
        super().__init__("\n".join([*lines, *notes]))


@dataclass(frozen=True, repr=False)
class Result:
    """What the jobs held while a case was played. `cluster.run` returns it."""

    case: Case
    """The case that was played."""
    play: Play
    examination: "Examination"

    @property
    def saves(self) -> list[Saved]:
        """The saves that were completed. Each has two snapshots, `before` and `after`."""
        self._mark_snapshots()
        return self.play.saves

    @property
    def restores(self) -> list[Restored]:
        """The restores that returned. Each has two snapshots, `saved` and `actual`."""
        self._mark_snapshots()
        return self.play.restores

    def _mark_snapshots(self) -> None:
        """So that `assert_same_state` can count its comparison, and can consult the ledger."""
        for save in self.play.saves:
            save.before.result = save.after.result = self
        for restore in self.play.restores:
            restore.saved.result = restore.actual.result = self

    def __repr__(self) -> str:
        return f"<the result of {self.case.summary()}>"


class Examination:
    """A suite's body gets one as its `cluster`."""

    def __init__(self, cluster: CaseCluster, is_known: Callable[[Difference], object]) -> None:
        self.cluster = cluster
        self.comparisons = Comparisons()
        self.is_known = is_known
        self._found: list[Difference] = []

    def run(self, case: Case) -> Result:
        return Result(case, self.cluster.play(case), self)

    def perform(
        self, body: Callable[[Case, "Examination"], object], case: Case
    ) -> list[Difference]:
        """Returns every difference, known or new. A crash counts whatever the body asserts."""
        self._call(body, case)
        plays = self.cluster.history.plays
        found = [each for play in plays[:1] for each in altered_rows(play)] + self._found
        found += [each for play in plays for each in failures(play)]
        if found and self.cluster.full_disk:  # A system need not raise when a write fails.
            raise Undecided(f"the case failed, but the disk of {self.cluster.full_disk} was full")
        return found

    def report(self, differences: Sequence[Difference], case: Case | None = None) -> None:
        """Notes those that are known findings, and raises the others."""
        __tracebackhide__ = True
        new = []
        for each in differences:
            if not self.is_known(each):
                new.append(each)
            elif each not in self._found:
                self._found.append(each)
        if new:
            raise StateDiffers(new, case)

    def miss(self, what: str, why: str) -> None:
        """Skips a comparison without which the case shows nothing about its suite's property."""
        self.comparisons.miss(what, why)

    def _call(self, body: Callable[[Case, "Examination"], object], case: Case) -> None:
        try:
            body(case, self)
        except StateDiffers as error:
            self._found += error.differences
        except UnsatisfiedAssumption:
            self.miss(_OWN_ASSERTIONS, "the suite's code rejected the case")
        except (KeyboardInterrupt, OutOfTime, Undecided, OSError):
            raise
        except BaseException as error:  # What `pytest.fail` raises is no Exception.
            self._note_error(error, case)
        else:
            if self.cluster.history.plays and not self.comparisons.is_in_use:
                self._note_own_assertions()

    def _note_own_assertions(self) -> None:
        if self._a_rank_failed:
            self.miss(_OWN_ASSERTIONS, "a rank failed")
        else:
            self.comparisons.count(_OWN_ASSERTIONS)

    def _note_error(self, error: BaseException, case: Case) -> None:
        if self._a_rank_failed:  # The body lacked what that rank was to give.
            self.miss(_OWN_ASSERTIONS, "a rank failed")
        elif isinstance(error, AssertionError) or type(error).__name__ == "Failed":
            self._found.append(_failed_assertion(error, case))
        else:
            details = "".join(traceback.format_exception(error))
            raise Undecided(f"the {case.suite} suite could not judge a case: {error!r}\n{details}")

    @property
    def _a_rank_failed(self) -> bool:
        return any(play.failures for play in self.cluster.history.plays)


def _failed_assertion(error: BaseException, case: Case) -> Difference:
    """The line of the body tells two assertions apart, since a message varies with the case."""
    _, *frames = traceback.extract_tb(error.__traceback__)
    line = frames[0].line or f"line {frames[0].lineno}"
    message = str(error).strip().partition("\n")[0]
    first, *later = case.rank_counts
    return Difference(
        kind="assertion",
        setting=Location(step="check", saved_ranks=first, restored_ranks=next(iter(later), None)),
        problem=f"`{line}` failed" + (f": {message[:200]}" if message else ""),
        error=line,
        log="".join([*traceback.format_list(frames), *traceback.format_exception_only(error)]),
    )
