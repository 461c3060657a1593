"""The `cluster` fixture lets ordinary tests play cases on ranks that shardproof starts."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import hypothesis
import pytest

from shardproof._assertions.examination import Examination, Result, StateDiffers
from shardproof._cases.case import Case
from shardproof._cases.strategies.provenance import is_drawn
from shardproof._cases.strategies.space import drawing_from
from shardproof._check.difference import Difference
from shardproof._check.failures import failures
from shardproof._check.saves import altered_rows
from shardproof._config.settings import make_settings
from shardproof._config.suites import obstacle_to_interrupting
from shardproof._core.errors import Undecided, UsageError
from shardproof._core.progress import printable
from shardproof._ledger.ledger import LedgerEntry
from shardproof._pytest_plugin.flags import given_flags, refuse_mpirun
from shardproof._report.text import why_not_excused
from shardproof._search.reporting import ProgressTeller
from shardproof._search.self_check import check_own_code
from shardproof._search.testbed import Testbed, open_testbed


class FixtureCluster:
    def __init__(self, testbed: Testbed) -> None:
        self._testbed = testbed
        self._known: Counter[str] = Counter()  # By ledger entry, the cases that it excused.
        self._known_in_this_test: dict[str, None] = {}

    def run(self, case: Case) -> Result:
        __tracebackhide__ = True
        excused: set[str] = set()

        def on_excused(entry: LedgerEntry) -> None:
            self._known.update({entry.id} - excused)
            excused.add(entry.id)
            self._known_in_this_test[entry.id] = None

        examination = _TestExamination(self._testbed, case, on_excused)
        result = examination.run(case)
        if result.play.failures:
            if not hypothesis.currently_in_test_context():
                self._end_as_expected_failure()
            examination.miss("the case", "a rank failed in a way that the ledger knows")
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        """A test that passed only because a loss was excused is no plain pass."""
        __tracebackhide__ = True
        try:
            yield
        except pytest.skip.Exception:
            self._end_as_expected_failure()
            raise
        self._end_as_expected_failure()

    def pytest_runtest_teardown(self) -> None:
        self._known_in_this_test.clear()

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for name, count in self._known.most_common():
            terminalreporter.line(printable(f"shardproof: {count} case(s) met the known {name}"))

    def __repr__(self) -> str:
        return f"<a cluster of {self._testbed.settings.system.name}>"

    def _end_as_expected_failure(self) -> None:
        if self._known_in_this_test:
            pytest.xfail(f"it met the known {', '.join(self._known_in_this_test)}")


class _TestExamination(Examination):
    """No search looks at the case afterwards, so all that is not excused is raised at once."""

    def __init__(
        self, testbed: Testbed, case: Case, on_excused: Callable[[LedgerEntry], None]
    ) -> None:
        self._entries_of = partial(testbed.catalogue.known, case)
        super().__init__(testbed.cluster(None, plain=False), self._entries_of)
        self._testbed = testbed
        self._case = case
        self._on_excused = on_excused

    def run(self, case: Case) -> Result:
        __tracebackhide__ = True
        result = super().run(case)
        found = altered_rows(result.play) + failures(result.play)
        if found and self.cluster.full_disk:
            raise Undecided(f"the case failed, but the disk of {self.cluster.full_disk} was full")
        self.report(found, case)
        return result

    def report(self, differences: Sequence[Difference], case: Case | None = None) -> None:
        __tracebackhide__ = True
        failing: list[Difference] = []
        notes: list[str] = []
        for difference in differences:
            entries = self._entries_of(difference)
            if entries and all(map(self._is_excused, entries)):
                for entry in entries:
                    self._on_excused(entry)
            else:
                failing.append(difference)
                notes += map(self._describe, entries)
        if failing:
            notes += self._guess_at_a_cause(failing)
            raise StateDiffers(failing, case, list(dict.fromkeys(notes)))

    def miss(self, what: str, why: str) -> None:
        if hypothesis.currently_in_test_context():
            hypothesis.event(f"not compared: {why}")
            hypothesis.reject()
        pytest.skip(f"shardproof could not compare {what}: {why}")

    def _is_excused(self, entry: LedgerEntry) -> bool:
        return self._testbed.catalogue.excuses(entry, is_drawn(self._case))

    def _describe(self, entry: LedgerEntry) -> str:
        lines = [f"This is the known {entry.id}: {entry.title}."]
        if entry.workaround:
            lines.append(f"Workaround: {entry.workaround}")
        if not (self._is_excused(entry) or self._testbed.settings.strict):
            lines.append(why_not_excused(entry.id))
        return "\n".join(lines)

    def _guess_at_a_cause(self, differences: list[Difference]) -> list[str]:
        cause, workaround = self._testbed.advise(self._case, differences)
        return [cause, f"Workaround: {workaround}"] if cause else []


@contextmanager
def open_cluster(config: pytest.Config) -> Iterator[FixtureCluster]:
    with ExitStack() as cleanup:
        try:
            refuse_mpirun(config)
            settings = make_settings(given_flags(config), folders=[Path.cwd()], collected=[])
            interrupts = not obstacle_to_interrupting(settings.spans_hosts)
            testbed = cleanup.enter_context(open_testbed(replace(settings, interrupts=interrupts)))
            if settings.import_paths:
                check_own_code(testbed, ProgressTeller(testbed.budget).handle)
        except (UsageError, OSError) as error:
            raise pytest.fail.Exception(printable(f"shardproof: {error}"), pytrace=False) from None
        cleanup.enter_context(drawing_from(testbed.space(None)))
        cluster = FixtureCluster(testbed)
        config.pluginmanager.register(cluster)
        yield cluster
