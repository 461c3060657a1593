"""Joins a run to a pytest session in which suites were collected.

Whatever goes wrong with the run affects its own tests alone: the session is the user's.
"""

import filecmp
import os
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from shardproof._config.project import checked
from shardproof._config.settings import Settings, make_settings, report_folder
from shardproof._config.suites import Suite, shipped_suite
from shardproof._core.budget import Budget
from shardproof._core.errors import UsageError
from shardproof._core.progress import printable
from shardproof._core.shipped import SUITES, SUITES_FOLDER
from shardproof._processes.outer import outer_rank
from shardproof._pytest_plugin.flags import given_flags, refuse_mpirun
from shardproof._report.folder import ReportFolder, claimed_folder, withdraw_pass
from shardproof._report.report import Report, fails_run
from shardproof._report.text import describe_doubt, describe_finding, describe_report
from shardproof._search.execute import Execution

_SHIPPED = "shardproof-session"


class Session:
    def __init__(self, name: str, item: pytest.Item) -> None:
        self.__name__ = name  # What pytest registers it as.
        self._item = item
        self._settings: Settings | None = None
        self._refusal: str | None = None  # Why none of its tests can run.
        self._bad_marks: dict[pytest.Item, str] = {}
        self._unsearched: set[str] = set()
        self._execution: Execution | None = None
        self._folder: ReportFolder | None = None
        self._report: Report | None = None
        self._has_refused = False
        self._has_failed = False

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        by_suite: dict[str, pytest.Item] = {}
        for item in (item for item in items if _session_name(item) == self.__name__):
            if problem := _problem_with_mark(item, by_suite):
                self._bad_marks[item] = problem
            else:
                by_suite[_name_of(item)] = item
        if not by_suite:
            return
        try:
            suites = list(map(_suite_of, by_suite.values()))
            settings = _apart_from_others(_settings_for(self._item, suites), self._item)
        except UsageError as error:
            self._refusal = str(error)
            return
        others = [item for name, item in by_suite.items() if name not in settings.suites]
        config.hook.pytest_deselected(items=others)
        items[:] = [item for item in items if item not in others]
        self._unsearched = set(settings.suites)
        self._settings = settings if settings.suites else None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """The folder is claimed at once, since the session may end in a test that comes first."""
        with ExitStack() as cleanup:
            settings = self._settings
            if settings and settings.out and not session.config.option.collectonly:
                claim = claimed_folder(settings.out, settings.empty_report())
                try:
                    self._folder = cleanup.enter_context(claim)
                except (UsageError, OSError) as error:
                    self._refusal = str(error)
            cleanup.callback(self._end, session.config)  # In case the session stops early.
            return (yield)

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if _session_name(item) == self.__name__:
            if self._refusal and not (self._settings or self._has_refused or outer_rank()):
                withdraw_pass(_folder_for(self._item), self._refusal)
            self._fail_on(self._bad_marks.get(item) or self._refusal)

    def search(self, item: pytest.Item) -> None:
        """The test fails on what its own part of the search finds."""
        settings, name = self._settings, _name_of(item)
        assert settings
        if self._report:
            pytest.skip("the run has ended")
        execution = self._execution or Execution(settings, self._folder, Budget(settings.budget))
        self._execution, earlier = execution, execution.report_so_far()
        with self._working(item.config):
            execution.search([settings.suites[name]])
        self._unsearched.discard(name)
        if not (self._unsearched and execution.can_go_on):
            self._end(item.config)
        if execution.was_interrupted:
            raise KeyboardInterrupt
        self._fail_on(self._refusal)
        report = self._report or execution.report_so_far()
        assert report
        if new := _problems(report) - _problems(earlier):
            self._has_failed = True
            pytest.fail("\n\n".join(_described(report, new)), pytrace=False)
        if known := _known(report) - _known(earlier):
            pytest.xfail(f"nothing new, but it met the known {', '.join(known)}")
        if name in report.not_reached.get("suites", ()):
            pytest.skip("the run ended before a case of this suite")

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # A failed suite is pytest's 1, but an undecided one is no finding.
        statuses = {each._status(session.exitstatus) for each in _sessions(session.config)} - {0}
        session.exitstatus = min(statuses, default=session.exitstatus)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._report and self._settings:
            terminalreporter.section("shardproof")
            verbose = bool(self._settings and self._settings.verbose)
            terminalreporter.line(describe_report(self._report, verbose))
            terminalreporter.line(f"Page: {Path(self._settings.out or '', 'report.html')}")

    def _status(self, pytests: int) -> int:
        """If another test ended the session early, pytest's status is the one that tells."""
        counts = self._report and (self._has_failed or not pytests)
        return (self._report.exit_status if self._report and counts else 0) or 2 * self._has_refused

    def _end(self, config: pytest.Config) -> None:
        if self._execution and not (self._report or self._refusal):
            with self._working(config):
                self._report = self._execution.end()

    @contextmanager
    def _working(self, config: pytest.Config) -> Iterator[None]:
        """Progress is shown as it comes, and an error is kept for the tests to fail with."""
        capture = config.pluginmanager.getplugin("capturemanager")
        try:
            with capture.global_and_fixture_disabled() if capture else ExitStack():
                yield
        except (UsageError, OSError) as error:
            self._refusal = str(error)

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


def _name_of(item: pytest.Item) -> str:
    return str(_marker(item).args[0]).lower()


def _suite_of(item: pytest.Item) -> Suite:
    suite: Suite | None = _marker(item).kwargs.get("suite")
    shipped = SUITES_FOLDER / item.path.name  # A clone has its own copy of the installed file.
    if suite is None or (shipped.exists() and filecmp.cmp(shipped, item.path, shallow=False)):
        return suite or shipped_suite(_name_of(item))
    return replace(suite, source=f"{os.path.relpath(item.path)}:{suite.name}")


def _problem_with_mark(item: pytest.Item, taken: dict[str, pytest.Item]) -> str | None:
    marker = _marker(item)
    if marker.args and "suite" not in marker.kwargs and _name_of(item) not in SUITES:
        return f"unknown suite {marker.args[0]!r}; choose from {', '.join(SUITES)}"
    if len(marker.args) != 1:
        return "the marker shardproof_suite takes a name alone; write your own suite with @suite"
    if other := taken.get(_name_of(item)):
        return f"{other.nodeid} is the {_name_of(item)} suite already"
    return None


def _problems(report: Report | None) -> Counter[str]:
    """Counts how often each finding and doubt that fails the run has been seen."""
    if report is None:
        return Counter()
    findings = {x.id: max(1, x.seen) for x in report.findings if fails_run(x)}
    return Counter(findings | {each.reason: each.seen for each in report.undecided})


def _known(report: Report | None) -> Counter[str]:
    """Counts how often each known finding has been seen."""
    findings = report.findings if report else []
    return Counter({each.id: each.seen for each in findings if each.status == "known"})


def _described(report: Report, problems: Counter[str]) -> list[str]:
    findings = [describe_finding(report, each) for each in report.findings if each.id in problems]
    return findings + [describe_doubt(x) for x in report.undecided if x.reason in problems]


def _session_name(item: pytest.Item) -> str | None:
    """Each test that `shardproof.suites` made is a run of its own."""
    marker = item.get_closest_marker("shardproof_suite")
    if marker is None:
        return None
    return (
        f"{_SHIPPED} {item.nodeid.partition('[')[0]}" if "settings" in marker.kwargs else _SHIPPED
    )


def _settings_for(item: pytest.Item, suites: list[Suite]) -> Settings:
    config, marker = item.config, _marker(item)
    refuse_mpirun(config)
    if hasattr(config, "workerinput"):
        raise UsageError("the suites share one run, so they cannot be spread with xdist")
    if "settings" not in marker.kwargs:
        return make_settings(given_flags(config), collected=suites)
    in_test = checked(marker.kwargs["settings"], "shardproof.suites()", Path.cwd())
    folders = [item.path.parent]
    return make_settings(given_flags(config), in_test=in_test, folders=folders, collected=suites)


def _folder_for(item: pytest.Item) -> Path:
    in_test = _marker(item).kwargs.get("settings")
    out = given_flags(item.config)["out"] or (in_test or {}).get("out")
    return report_folder({"out": out and str(out)}, Path.cwd() if in_test is None else item.path)


def _apart_from_others(settings: Settings, item: pytest.Item) -> Settings:
    others = [each._settings.out for each in _sessions(item.config) if each._settings]
    if settings.out is None or settings.out not in others:
        return settings
    return replace(settings, out=settings.out / re.sub(r"\W+", "-", item.nodeid.partition("[")[0]))
