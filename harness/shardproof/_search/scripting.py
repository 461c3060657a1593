"""Gets each finding a short script, from the case that suits one best.

A new finding has been shrunk, so its own case will do. A known one is met in whatever case was
drawn, which may have thousands of keys. Its ledger entry has a small case, so that is played for
the script. If the entry's case is of another system, the drawn one is shrunk for a short while.
"""

import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from shardproof._cases.case import Case
from shardproof._cases.support import unsupported
from shardproof._check.difference import Difference
from shardproof._config.suites import Suite, shipped_suite
from shardproof._core.progress import say
from shardproof._core.recipe import NoRecipe
from shardproof._core.shipped import SUITES
from shardproof._ledger.ledger import LedgerEntry
from shardproof._play.history import Event, Served
from shardproof._report.findings import Occurrence
from shardproof._report.report import Finding
from shardproof._report.scripts.outline import Outline
from shardproof._report.scripts.script import write_script
from shardproof._report.scripts.trial import shows_bug
from shardproof._report.text import headline
from shardproof._search.outcome import examine
from shardproof._search.shrinking.shrink import Shrinker
from shardproof._search.testbed import Testbed

_TRIES_OF_A_RACE = 10
_SHRINK_SECONDS = 20
_MOST_PARTS = 8  # That a recipe is asked for, until it can list one.


@dataclass
class Script:
    source: str | None = None
    set_up: list[str] = field(default_factory=list)
    shows_bug: bool | None = None
    why_none: str | None = None


@dataclass(frozen=True)
class _Failure:
    case: Case
    events: list[Event]
    differences: list[Difference]


class ScriptWriter:
    def __init__(self, testbed: Testbed, statuses_to_run: Sequence[str], may_play: bool) -> None:
        """Unless it `may_play`, it starts no job, and makes do with the findings' own cases."""
        self._testbed = testbed
        self._system = testbed.settings.system
        self._statuses_to_run = statuses_to_run
        self._may_play = may_play

    def write(self, finding: Finding, occurrence: Occurrence) -> Script:
        if not self._system.recipe or self._system.resembles:
            return Script(why_none=f"{self._system.name} has no recipe for one")
        assert occurrence.case, "a search finds nothing without a case"
        assert occurrence.cluster
        own = _Failure(occurrence.case, occurrence.cluster.history.events, occurrence.differences)
        entry = next((each for each in self._testbed.ledger if each.id == finding.id), None)
        is_race = bool(entry and entry.race) or any(
            each and each.failed < each.runs for each in (finding.repeats, finding.plays)
        )
        script = Script(why_none="the run was interrupted")
        try:
            with self._testbed.budget.paused("writing and running scripts"):
                for failure in self._failures(own, entry if finding.status == "known" else None):
                    script = self._script_of(finding, failure, _TRIES_OF_A_RACE if is_race else 1)
                    if script.source:
                        break
        except KeyboardInterrupt:  # The user wants the report now.
            self._statuses_to_run, self._may_play = (), False
        return script

    def _failures(self, own: _Failure, entry: LedgerEntry | None) -> Iterator[_Failure]:
        """Yields plays that show the finding, until one of them has given a script."""
        testbed = self._testbed
        if not (entry and entry.case and self._may_play) or entry.case.steps == own.case.steps:
            yield own
            return
        if testbed.settings.case:  # Whoever replays a case wants to see that one.
            yield own
        case = entry.case.model_copy(update={"system": self._system.name})
        fits = max(case.rank_counts) <= testbed.max_ranks and not case.environments
        if fits and not unsupported(case, testbed.capabilities):
            yield from self._played(case, entry)
        if not testbed.settings.case:
            yield from self._shrunk(own, entry)

    def _shrunk(self, failure: _Failure, entry: LedgerEntry) -> Iterator[_Failure]:
        testbed = self._testbed
        shrinker = Shrinker(failure.case, failure.differences[0], testbed.capabilities)
        deadline = time.monotonic() + min(_SHRINK_SECONDS, testbed.settings.shrink_budget)
        for case in shrinker.candidates():
            if time.monotonic() >= deadline:
                break
            for failure in self._played(case, entry):
                shrinker.still_fails(case, failure.differences[0])
        yield failure

    def _played(self, case: Case, entry: LedgerEntry) -> Iterator[_Failure]:
        """Yields the play if it meets the entry."""
        testbed, suite = self._testbed, self._suite_of(case)
        if suite and (testbed.settings.interrupts or not suite.interrupts):
            outcome = examine(suite, case, testbed.cluster(suite, plain=False), testbed.catalogue)
            if differences := [each for known, each in outcome.known if known.id == entry.id]:
                yield _Failure(case, outcome.cluster.history.events, differences)

    def _suite_of(self, case: Case) -> Suite | None:
        chosen = self._testbed.settings.suites.get(case.suite)
        return chosen or (shipped_suite(case.suite) if case.suite in SUITES else None)

    def _script_of(self, finding: Finding, failure: _Failure, tries: int) -> Script:
        case, first = failure.case, failure.differences[0]
        if case.is_filled_by_ranks:
            return Script(why_none="the scale suite makes its rows with shardproof's own code")
        if first.setting.step == "check":
            return Script(why_none="the suite's own code made the comparison")
        reasons = []
        alike = (x for x in failure.differences if x.evidence.moment == first.evidence.moment)
        for difference in list(alike)[:_MOST_PARTS]:
            outline = Outline(failure.events, difference)
            try:
                source = write_script(
                    self._system, finding.id, headline(finding), case, outline, tries
                )
            except NoRecipe as lack:
                reasons.append(str(lack) or "the system's recipe cannot write this case")
            except (
                Exception
            ) as error:  # A user's recipe may do anything, and must not cost a report.
                reasons.append(f"it could not be written: {error!r}")
            else:
                return self._tried(finding, source, failure, difference)
        return Script(why_none=reasons[0])

    def _tried(
        self, finding: Finding, source: str, failure: _Failure, difference: Difference
    ) -> Script:
        """A recipe can drift from its adapter, so a script that misses its bug is left out."""
        script = Script(source, self._needs(failure.events))
        if finding.status in self._statuses_to_run:
            say(f"Running the script of {finding.id}")
            launchers = self._testbed.launchers_of(self._suite_of(failure.case))
            with suppress(KeyboardInterrupt):
                script.shows_bug = shows_bug(source, difference, launchers)
            if script.shows_bug is None:
                self._statuses_to_run, self._may_play = (), False
        if script.shows_bug is False:
            return Script(shows_bug=False, why_none="it was run once, and did not show the bug")
        return script

    def _needs(self, events: list[Event]) -> list[str]:
        system = self._system
        needs = ["NumPy", "Open MPI's mpirun on PATH"] if system.uses_mpi else ["NumPy"]
        needs += {f"{x.server.program} on PATH": None for x in events if isinstance(x, Served)}
        if variables := [f"{k}={v}" for k, v in system.variables.items() if v is not None]:
            needs.append(f"and, to run as in shardproof, the variables {shlex.join(variables)}")
        return needs
