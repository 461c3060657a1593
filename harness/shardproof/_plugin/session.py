"""Joins a run to a pytest session in which suites were collected.

Whatever goes wrong with the run affects its own tests alone: the session is the user's.
"""

import re
import shlex
from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from shardproof._config.project import checked
from shardproof._config.settings import Settings, make_settings, report_folder
from shardproof._core.budget import Budget
from shardproof._core.errors import UsageError
from shardproof._core.options import COMMON, SEARCH
from shardproof._core.progress import printable
from shardproof._core.shipped import SUITES
from shardproof._jobs.outer import outer_rank, refuse_outer_launcher
from shardproof._reports.folder import ReportFolder, withdraw_pass
from shardproof._reports.report import Report, fails_run
from shardproof._reports.text import describe_doubt, describe_finding, describe_report
from shardproof._search.claim import claimed_folder
from shardproof._search.execute import execute
from shardproof._search.search import Suite

_SHIPPED = "shardproof-session"


class Session:
    def __init__(self, name: str, item: pytest.Item) -> None:
        self.__name__ = name  # What pytest registers it as.
        self._item = item
        self._settings: Settings | None = None
        self._refusal: str | None = None  # Why none of its tests can run.
        self._bad_marks: dict[pytest.Item, str] = {}
        self._suites: dict[str, Suite] = {}
        self._folder: ReportFolder | None = None
        self._report: Report | None = None
        self._has_refused = False

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        by_suite: dict[str, pytest.Item] = {}
        for item in (item for item in items if _session_name(item) == self.__name__):
            if problem := _problem_with_mark(item, by_suite):
                self._bad_marks[item] = problem
            else:
                by_suite[_suite_of(item)] = item
        if not by_suite:
            return
        try:
            settings = _apart_from_others(_settings_for(self._item), self._item)
        except UsageError as error:
            self._refusal = str(error)
            return
        chosen = [name for name in settings.suites if name in by_suite]
        others = [item for name, item in by_suite.items() if name not in chosen]
        config.hook.pytest_deselected(items=others)
        items[:] = [item for item in items if item not in others]
        self._suites = {name: Suite(*_marker(by_suite[name]).args[1:]) for name in chosen}
        self._settings = replace(settings, suites=chosen) if chosen else None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """The folder is claimed at once, since the session may end in a test that comes first."""
        with ExitStack() as cleanup:
            if self._settings and not session.config.option.collectonly:
                try:
                    self._folder = cleanup.enter_context(claimed_folder(self._settings))
                except (UsageError, OSError) as error:
                    self._refusal = str(error)
            return (yield)

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if _session_name(item) == self.__name__:
            if self._refusal and not (self._settings or self._has_refused or outer_rank()):
                withdraw_pass(_folder_for(self._item), self._refusal)
            self._fail_on(self._bad_marks.get(item) or self._refusal)

    def search(self, item: pytest.Item) -> None:
        """The suites take turns, so the first test does the work of all."""
        if self._report is None:
            self._execute(item.config)
        self._fail_on(self._refusal)
        report, suite = self._report, _suite_of(item)
        assert report
        failing = [each for each in report.findings if fails_run(each, report.strict)]
        problems = [describe_finding(each) for each in failing if each.suite == suite]
        problems += [describe_doubt(x) for x in report.undecided if x.suite in (suite, None)]
        if problems:
            pytest.fail("\n\n".join(problems), pytrace=False)
        if suite in report.not_reached.get("suites", ()):
            pytest.skip("the run ended before a case of this suite")

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # A failed suite is pytest's 1, but an undecided one is no finding.
        statuses = {each._status for each in _sessions(session.config)} - {0}
        session.exitstatus = min(statuses, default=session.exitstatus)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._report and self._settings:
            terminalreporter.section("shardproof")
            terminalreporter.line(describe_report(self._report))
            terminalreporter.line(f"Page: {Path(self._settings.out or '', 'report.html')}")

    @property
    def _status(self) -> int:
        return (self._report.exit_status if self._report else 0) or 2 * self._has_refused

    def _execute(self, config: pytest.Config) -> None:
        settings, capture = self._settings, config.pluginmanager.getplugin("capturemanager")
        assert settings
        try:
            with capture.global_and_fixture_disabled() if capture else ExitStack():
                ending = execute(settings, self._suites, self._folder, Budget(settings.budget))
        except (UsageError, OSError) as error:
            self._refusal = str(error)
            return
        self._report = ending.report
        if ending.was_interrupted:
            raise KeyboardInterrupt

    def _fail_on(self, problem: str | None) -> None:
        if problem:
            self._has_refused = True
            pytest.fail(printable(f"shardproof: {problem}"), pytrace=False)


def search_for(item: pytest.Item) -> Callable[[], None]:
    session = item.config.pluginmanager.get_plugin(_session_name(item) or "")
    assert isinstance(session, Session)
    return partial(session.search, item)


def join_session(item: pytest.Item) -> None:
    plugins, name = item.config.pluginmanager, _session_name(item) or ""
    if not plugins.has_plugin(name):
        plugins.register(Session(name, item))


def _sessions(config: pytest.Config) -> list[Session]:
    return [each for each in config.pluginmanager.get_plugins() if isinstance(each, Session)]


def _marker(item: pytest.Item) -> pytest.Mark:
    marker = item.get_closest_marker("shardproof_suite")
    assert marker
    return marker


def _suite_of(item: pytest.Item) -> str:
    return str(_marker(item).args[0]).lower()


def _problem_with_mark(item: pytest.Item, taken: dict[str, pytest.Item]) -> str | None:
    arguments = _marker(item).args
    if arguments and _suite_of(item) not in SUITES:
        return f"unknown suite {arguments[0]!r}; choose from {', '.join(SUITES)}"
    if len(arguments) != 3:
        return "the marker shardproof_suite takes a name, a strategy and a check"
    if other := taken.get(_suite_of(item)):
        return f"{other.nodeid} is the {_suite_of(item)} suite already"
    return None


def _session_name(item: pytest.Item) -> str | None:
    """Each test that `shardproof.suites` made is a run of its own."""
    marker = item.get_closest_marker("shardproof_suite")
    if marker is None:
        return None
    return (
        f"{_SHIPPED} {item.nodeid.partition('[')[0]}" if "settings" in marker.kwargs else _SHIPPED
    )


def _given(config: pytest.Config) -> dict[str, Any]:
    return {name: config.getoption(f"shardproof-{name}") for name in COMMON | SEARCH}


def _settings_for(item: pytest.Item) -> Settings:
    config, marker = item.config, _marker(item)
    command = shlex.join(["pytest", *config.invocation_params.args])
    refuse_outer_launcher(command, "--shardproof-max-ranks")
    if hasattr(config, "workerinput"):
        raise UsageError("the suites share one run, so they cannot be spread with xdist")
    if "settings" not in marker.kwargs:
        return make_settings(_given(config))
    in_test = checked(marker.kwargs["settings"], "shardproof.suites()", Path.cwd())
    return make_settings(_given(config), in_test=in_test, folders=[item.path.parent])


def _folder_for(item: pytest.Item) -> Path:
    in_test = _marker(item).kwargs.get("settings")
    out = _given(item.config)["out"] or (in_test or {}).get("out")
    return report_folder({"out": out and str(out)}, Path.cwd() if in_test is None else item.path)


def _apart_from_others(settings: Settings, item: pytest.Item) -> Settings:
    others = [each._settings.out for each in _sessions(item.config) if each._settings]
    if settings.out is None or settings.out not in others:
        return settings
    return replace(settings, out=settings.out / re.sub(r"\W+", "-", item.nodeid.partition("[")[0]))
