"""Joins a run to a pytest session in which suites were collected."""

import re
import shlex
from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from shardproof._config import checked
from shardproof._engine.run import Run, open_run
from shardproof._engine.search import Search, Suite
from shardproof._errors import UsageError
from shardproof._jobs.outer import refuse_outer_launcher
from shardproof._options import COMMON, SEARCH
from shardproof._reports.report import Report, fails_run
from shardproof._reports.text import describe_doubt, describe_finding, describe_report
from shardproof._settings import Settings, make_settings

_SHIPPED = "shardproof-session"


class Session:
    def __init__(self, settings: Settings, narrow: bool, name: str = _SHIPPED) -> None:
        """With `narrow`, the run is of those suites only that pytest was asked to collect."""
        self.__name__ = name  # What pytest registers it as.
        self.report: Report | None = None
        self.refusal: UsageError | None = None
        self._settings = settings
        self._narrow = narrow
        self._suites: dict[str, Suite] = {}
        self._run: Run | None = None
        self._cleanup = ExitStack()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        own = [item for item in items if _session_name(item) == self.__name__]
        suites = {_suite_of(item): item for item in own}
        chosen = [name for name in self._settings.suites if name in suites]
        config.hook.pytest_deselected(items=[suites[name] for name in suites if name not in chosen])
        items[:] = [item for item in items if item not in own] + [suites[name] for name in chosen]
        self._suites = {name: Suite(*_marks(suites[name])[1:]) for name in chosen}
        if self._narrow:
            self._settings = replace(self._settings, suites=chosen)

    def search(self, item: pytest.Item) -> None:
        """The suites take turns, so the first test does the work of all."""
        suite, run = _suite_of(item), self._run
        if run is None:
            capture = item.config.pluginmanager.getplugin("capturemanager")
            with capture.global_and_fixture_disabled() if capture else ExitStack():
                run = self._open_run()
                Search(run, self._suites).run()
        findings = [each for each in run.results.findings if fails_run(each, run.settings.strict)]
        problems = [describe_finding(each) for each in findings if each.suite == suite]
        problems += [describe_doubt(each) for each in run.results.doubts if each.suite == suite]
        problems += [
            f"yet to be shrunk and confirmed: {each.difference.title}"
            for each in run.backlog.waiting
            if each.case.suite == suite
        ]
        if problems:
            pytest.fail("\n\n".join(problems), pytrace=False)
        if not (run.finished and run.suites[suite].cases):
            pytest.skip("the run had stopped")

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
            terminalreporter.line(f"Page: {Path(self._settings.out or '', 'report.html')}")

    def _open_run(self) -> Run:
        try:
            self._run = self._cleanup.enter_context(open_run(self._settings))
        except UsageError as error:
            self.refusal = error
            pytest.exit(str(error), returncode=2)
        return self._run


def _marks(item: pytest.Item) -> tuple[Any, ...]:
    marker = item.get_closest_marker("shardproof_suite")
    assert marker
    return marker.args


def _suite_of(item: pytest.Item) -> str:
    return str(_marks(item)[0])


def _session_name(item: pytest.Item) -> str | None:
    """Each test that `shardproof.suites` made is a run of its own."""
    marker = item.get_closest_marker("shardproof_suite")
    if marker is None:
        return None
    return (
        f"{_SHIPPED} {item.nodeid.partition('[')[0]}" if "settings" in marker.kwargs else _SHIPPED
    )


def search_for(item: pytest.Item) -> Callable[[], None]:
    session = item.config.pluginmanager.get_plugin(_session_name(item) or "")
    assert isinstance(session, Session)
    return partial(session.search, item)


def join_session(item: pytest.Item) -> None:
    plugins, name = item.config.pluginmanager, _session_name(item) or ""
    if plugins.has_plugin(name):
        return
    try:
        settings = _settings_for(item)
    except UsageError as error:
        pytest.exit(str(error) or "not rank 0", returncode=2)
    others = [each._settings.out for each in plugins.get_plugins() if isinstance(each, Session)]
    if settings.out and settings.out in others:
        own = re.sub(r"\W+", "-", item.nodeid.partition("[")[0])
        settings = replace(settings, out=settings.out / own)
    plugins.register(Session(settings, narrow=True, name=name))


def _settings_for(item: pytest.Item) -> Settings:
    config, marker = item.config, item.get_closest_marker("shardproof_suite")
    command = shlex.join(["pytest", *config.invocation_params.args])
    refuse_outer_launcher(command, "--shardproof-max-ranks")
    if hasattr(config, "workerinput"):
        raise UsageError("the suites share one run, so they cannot be spread with xdist")
    given = {name: config.getoption(f"shardproof-{name}") for name in COMMON | SEARCH}
    if not marker or "settings" not in marker.kwargs:
        return make_settings(given)
    in_test = checked(marker.kwargs["settings"], "shardproof.suites()", Path.cwd())
    return make_settings(given, in_test=in_test, folders=[item.path.parent])
