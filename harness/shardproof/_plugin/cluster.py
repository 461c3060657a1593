"""The `cluster` fixture, for ordinary tests that play cases on ranks which shardproof starts."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import hypothesis
import pytest

from shardproof._cases.case import Case
from shardproof._checks.examination import Examination, Result
from shardproof._config.settings import make_settings
from shardproof._config.suites import obstacle_to_interrupting
from shardproof._core.errors import Undecided, UsageError
from shardproof._core.progress import printable
from shardproof._plugin.flags import given_flags, refuse_mpirun
from shardproof._search.run import Run, open_run
from shardproof._search.self_check import check_own_code
from shardproof._state.difference import Difference
from shardproof._strategies.space import drawing_from


class FixtureCluster:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._known: Counter[str] = Counter()  # By ledger entry, the cases that met it.

    def run(self, case: Case) -> Result:
        __tracebackhide__ = True
        met: set[str] = set()

        def is_known(difference: Difference) -> bool:
            entries = {each.id for each in self._run.catalogue.known(case, difference)}
            self._known.update(entries - met)
            met.update(entries)
            return bool(entries) and not self._run.settings.strict

        examination = _TestExamination(self._run.cluster(None, plain=False), is_known)
        result = examination.run(case)
        if result.trace.failures:
            examination.miss("the case", "a rank failed in a way that the ledger knows")
        return result

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for name, count in self._known.most_common():
            terminalreporter.line(printable(f"shardproof: {count} case(s) met the known {name}"))

    def __repr__(self) -> str:
        return f"<a cluster of {self._run.settings.system.name}>"


class _TestExamination(Examination):
    """No search looks at the case afterwards, so all that went wrong is raised at once."""

    def run(self, case: Case) -> Result:
        __tracebackhide__ = True
        result = super().run(case)
        found = result.trace.altered + result.trace.failures
        if found and self.cluster.full_disk:
            raise Undecided(f"the case failed, but the disk of {self.cluster.full_disk} was full")
        self.report(found, case)
        return result

    def miss(self, what: str, why: str) -> None:
        if hypothesis.currently_in_test_context():
            hypothesis.event(f"not compared: {why}")
            hypothesis.reject()
        pytest.skip(f"shardproof could not compare {what}: {why}")


@contextmanager
def open_cluster(config: pytest.Config) -> Iterator[FixtureCluster]:
    with ExitStack() as cleanup:
        try:
            refuse_mpirun(config)
            settings = make_settings(given_flags(config), folders=[Path.cwd()], collected=[])
            interrupts = not obstacle_to_interrupting(settings.spans_hosts)
            run = cleanup.enter_context(open_run(replace(settings, interrupts=interrupts)))
            if settings.import_paths:
                check_own_code(run)
        except (UsageError, OSError) as error:
            raise pytest.fail.Exception(printable(f"shardproof: {error}"), pytrace=False) from None
        cleanup.enter_context(drawing_from(run.space(None)))
        cluster = FixtureCluster(run)
        config.pluginmanager.register(cluster)
        yield cluster
