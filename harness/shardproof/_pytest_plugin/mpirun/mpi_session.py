"""Keeps the ranks of `mpirun pytest` in step, if a test has the marker `shardproof_mpi`.

Every test then ends with an exchange of outcomes, so that rank 0 can report for all ranks.
"""

import os
import tempfile
import traceback
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from shardproof._config.project import find_project, layered, project_settings
from shardproof._core.errors import UsageError
from shardproof._core.json_files import digest
from shardproof._core.options import PHASE_FOLDER
from shardproof._processes.outer import outer_rank, outer_size
from shardproof._pytest_plugin.flags import given_flags
from shardproof._pytest_plugin.mpirun import quiet
from shardproof._pytest_plugin.mpirun.examples import GRACE_SECONDS
from shardproof._pytest_plugin.mpirun.mpi_test import MARKER, Marker, call_on_all_ranks
from shardproof._pytest_plugin.mpirun.ranks import OuterRanks
from shardproof._pytest_plugin.mpirun.world import World

NAME = "shardproof-mpi"
_HANG_LIMIT = 120


class MpiSession:
    def __init__(self, config: pytest.Config) -> None:
        self.world: World | None = None
        self._config = config
        self._ranks: OuterRanks | None = None
        self._hang_limit: float = _HANG_LIMIT
        self._phase: str | None = config.getoption("shardproof-phase")
        self._phase_folder = Path(config.getoption("shardproof-phase-folder") or PHASE_FOLDER)
        self._phase_folder = self._phase_folder.expanduser().absolute()
        self._phase_examples = 0
        self._failures: list[str] = []  # Of this rank in this test, which rank 0 has yet to hear.
        self._cleanup = ExitStack()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        holder = self._config.pluginmanager.get_plugin(quiet.NAME)
        if holder and _has_marked_tests(session) and not session.testsfailed:
            holder.output.drop()
            for plugin in self._config.pluginmanager.get_plugins():
                if self._junit and getattr(plugin, "logfile", None) == self._junit:
                    vars(plugin)["logfile"] = os.devnull

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if not _has_marked_tests(session) or self._config.option.collectonly:
            return (yield)
        try:
            ranks = self._join(session)
        except (UsageError, OSError) as error:
            pytest.exit(f"shardproof: {error}", 2)
        try:
            return (yield)
        except (session.Failed, session.Interrupted):  # All ranks stop at the same test.
            raise
        except BaseException:
            ranks.leave(traceback.format_exc())
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        result = yield
        if self._ranks:
            stops = bool(item.session.shouldfail or item.session.shouldstop)
            if any(each["stops"] for each in self._ranks.exchange({"stops": stops})) and not stops:
                item.session.shouldfail = "another rank stopped the session"
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        if not self._ranks:
            return (yield)
        if not item.get_closest_marker(MARKER):
            with self._ranks.stage(item.nodeid, "in the test", None, self._hang_limit):
                return (yield)
        with self._ranks.stage(item.nodeid, "in its set-up", self._limit(item), GRACE_SECONDS):
            return (yield)

    @pytest.hookimpl(specname="pytest_runtest_setup", tryfirst=True)
    def pytest_runtest_setup_checks_the_marker(self, item: pytest.Item) -> None:
        """A wrapper that raised would keep other plugins from the set-up that they later undo."""
        if self._ranks and item.get_closest_marker(MARKER):
            Marker.of(item, self._hang_limit).require(self._ranks.size)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        __tracebackhide__ = True
        if not (self._ranks and self.world and pyfuncitem.get_closest_marker(MARKER)):
            return None
        self._phase_examples += call_on_all_ranks(
            pyfuncitem,
            self._ranks,
            self.world,
            self._limit(pyfuncitem),
            self._phase,
            self._phase_folder,
        )
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        if not (self._ranks and item.get_closest_marker(MARKER)):
            return (yield)
        with self._ranks.stage(item.nodeid, "in its teardown", self._limit(item), GRACE_SECONDS):
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        is_marked = item.get_closest_marker(MARKER)
        if not self._ranks:
            return report
        if is_marked and report.when == "call":
            if self._ranks.rank:  # Rank 0 has every rank's outcome, and judges for all.
                report.outcome = "passed"
            return report
        if report.failed:
            self._failures.append(report.longreprtext)
        if is_marked or report.when == "teardown":
            self._share(report, self._ranks, may_skip=bool(is_marked))
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._ranks or self._ranks.rank:
            return
        self._ranks.stop_watchdog()
        if self._phase and not self._phase_examples and not session.exitstatus:
            session.exitstatus = 2

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._ranks and self._phase:
            done = "stored in" if self._phase == "save" else "restored from"
            line = f"shardproof: {self._phase_examples} examples were {done} {self._phase_folder}"
            advice = "; a test takes part in the phases by setting and reading world.expected"
            terminalreporter.line(line if self._phase_examples else line + advice)

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        with self._cleanup:
            if self._ranks:
                self._ranks.stop_watchdog()
                self._ranks.wait_until_rank_0_is_done()

    @property
    def _junit(self) -> str | None:
        path = getattr(self._config.option, "xmlpath", None)
        return os.path.abspath(os.path.expanduser(os.path.expandvars(path))) if path else None

    def _join(self, session: pytest.Session) -> OuterRanks:
        flags = layered(project_settings(find_project(Path.cwd())), given_flags(self._config))
        self._hang_limit = flags["hang-limit"] or _HANG_LIMIT
        scratch = Path(flags["scratch"] or tempfile.gettempdir()).expanduser()
        if (rank := outer_rank()) is None:
            ranks = OuterRanks.alone(scratch, self._cleanup)
        else:
            patience = max(self._hang_limit, _HANG_LIMIT)  # Collection may import a framework.
            ranks = OuterRanks.of_job(int(rank), outer_size(), scratch, patience, self._cleanup)
        self._ranks, self.world = ranks, World(ranks)
        ranks.start_watchdog(self._junit)
        tests = digest(str(session.testsfailed), *(item.nodeid for item in session.items))
        if any(each["tests"] != tests for each in ranks.exchange({"tests": tests})):
            raise UsageError("the ranks did not collect the same tests in the same order")
        return ranks

    def _limit(self, item: pytest.Item) -> float:
        return Marker.of(item, self._hang_limit).hang_limit

    def _share(self, report: pytest.TestReport, ranks: OuterRanks, may_skip: bool) -> None:
        """The report fails if any rank has failed, so that all go the same way from here."""
        own: dict[str, Any] = {"failure": "\n".join(self._failures), "skips": report.skipped}
        outcomes, self._failures = ranks.exchange(own), []
        failed = [
            f"rank {at} failed:\n{x['failure']}" for at, x in enumerate(outcomes) if x["failure"]
        ]
        skipping = [rank for rank, each in enumerate(outcomes) if each["skips"]]
        if failed and not own["failure"]:
            report.outcome, report.longrepr = "failed", "\n".join(failed)
            vars(report).pop("wasxfail", None)
        elif may_skip and skipping and report.passed:
            reason = f"Skipped: rank {skipping[0]} skipped it"
            report.outcome, report.longrepr = "skipped", (report.location[0], 0, reason)


def _has_marked_tests(session: pytest.Session) -> bool:
    return any(item.get_closest_marker(MARKER) for item in session.items)
