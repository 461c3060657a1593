"""Joins a run to a pytest session in which suites were collected."""

import shlex
from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import replace

import pytest

from shardproof._engine.lab import Check
from shardproof._engine.run import Run, open_run
from shardproof._engine.search import Cases, Search
from shardproof._errors import UsageError
from shardproof._jobs.outer import refuse_outer_launcher
from shardproof._options import COMMON, SEARCH
from shardproof._reports.report import Report, fails_run
from shardproof._reports.text import describe_doubt, describe_finding, describe_report
from shardproof._settings import Settings, make_settings


class Session:
    __name__ = "shardproof-session"  # What pytest registers it as.

    def __init__(self, settings: Settings, narrow: bool) -> None:
        """With `narrow`, the run is of those suites only that pytest was asked to collect."""
        self.report: Report | None = None
        self.refusal: UsageError | None = None
        self._settings = settings
        self._narrow = narrow
        self._run: Run | None = None
        self._cleanup = ExitStack()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        suites = {_suite_of(item): item for item in items if _suite_of(item)}
        chosen = [name for name in self._settings.suites if name in suites]
        config.hook.pytest_deselected(items=[suites[name] for name in suites if name not in chosen])
        items[:] = [item for item in items if not _suite_of(item)] + [
            suites[name] for name in chosen
        ]
        if self._narrow:
            self._settings = replace(self._settings, suites=chosen)

    @pytest.fixture
    def shardproof_search(self, request: pytest.FixtureRequest) -> Callable[[Cases, Check], None]:
        """Searches for a case that fails the check, and fails the test on what it finds."""
        suite = _suite_of(request.node)

        def search(cases: Cases, check: Check) -> None:
            capture = request.config.pluginmanager.getplugin("capturemanager")
            with capture.global_and_fixture_disabled() if capture else ExitStack():
                run = self._open_run()
                Search(run, suite, cases, check).run()
            findings = [
                each for each in run.results.findings if fails_run(each, run.settings.strict)
            ]
            problems = [describe_finding(each) for each in findings if each.suite == suite]
            problems += [describe_doubt(each) for each in run.results.doubts if each.suite == suite]
            problems += [
                f"yet to be shrunk and confirmed: {each.difference.title}"
                for each in run.backlog.waiting
                if each.case.suite == suite
            ]
            if problems:
                pytest.fail("\n\n".join(problems), pytrace=False)
            if not run.suites[suite].cases:
                pytest.skip("the run had stopped")

        return search

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, object, object]:
        with self._cleanup:
            if self._run:
                self.report = self._run.conclude()
                # A failed suite is pytest's 1, but an undecided one is no finding.
                session.exitstatus = self.report.exit_status or session.exitstatus
        return (yield)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.report:
            terminalreporter.section("shardproof")
            terminalreporter.line(describe_report(self.report))

    def _open_run(self) -> Run:
        if self._run is None:
            try:
                self._run = self._cleanup.enter_context(open_run(self._settings))
            except UsageError as error:
                self.refusal = error
                pytest.exit(str(error), returncode=2)
        return self._run


def _suite_of(item: pytest.Item) -> str:
    marker = item.get_closest_marker("shardproof_suite")
    return str(marker.args[0]) if marker else ""


def settings_from(config: pytest.Config) -> Settings:
    try:
        command = shlex.join(["pytest", *config.invocation_params.args])
        refuse_outer_launcher(command, "--shardproof-max-ranks")
        if hasattr(config, "workerinput"):
            raise UsageError("the suites share one run, so they cannot be spread with xdist")
        return make_settings(
            {name: config.getoption(f"shardproof-{name}") for name in COMMON | SEARCH}
        )
    except UsageError as error:
        pytest.exit(str(error) or "not rank 0", returncode=2)
