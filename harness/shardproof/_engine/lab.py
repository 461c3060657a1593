"""Where a suite's check plays its cases."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from shardproof._cases.case import Case
from shardproof._engine.play import Player
from shardproof._engine.scale import play_at_scale
from shardproof._engine.trace import Trace
from shardproof._jobs.launcher import Launcher
from shardproof._repro.journal import Journal
from shardproof._state.difference import Difference
from shardproof._systems.definition import Capabilities

Check = Callable[[Case, "Lab"], Iterable[Difference]]


class Lab:
    """Serves one examination of one case."""

    def __init__(
        self, launchers: Sequence[Launcher], offers: Capabilities, scratch: Path, plain: bool
    ) -> None:
        self.plain = plain or not any(launcher.forks for launcher in launchers)
        self.traces: list[Trace] = []
        self.journal: Journal = []
        self._launchers = launchers
        self._offers = offers
        self._scratch = scratch

    def play(self, case: Case) -> Trace:
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as folder:
            workdir = Path(folder, "job")
            if case.suite == "scale":
                trace = play_at_scale(case, self._offers, self._launchers[0], workdir, self.plain)
            else:
                player = Player(case, self._offers, workdir, self.journal)
                trace = player.play(self._launchers, self.plain)
        self.traces.append(trace)
        return trace

    def examine(self, case: Case, check: Check) -> list[Difference]:
        """What the check finds, and then any crash or hang, which no check can overlook."""
        found = list(check(case, self))
        return found + [failure for trace in self.traces for failure in trace.failures]
