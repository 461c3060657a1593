"""Where a suite's check plays its cases."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from shardproof._cases.case import Case
from shardproof._cases.steps import Restore
from shardproof._checks.comparisons import Comparisons
from shardproof._core.capabilities import Capabilities
from shardproof._core.errors import Undecided
from shardproof._jobs.launcher import Launcher
from shardproof._repro.journal import Journal
from shardproof._runner.player import Player
from shardproof._runner.scale import play_at_scale
from shardproof._runner.trace import Trace
from shardproof._state.difference import Difference

Check = Callable[[Case, "Cluster"], Iterable[Difference]]

_LEAST_FREE_BYTES = 1 << 20


class Cluster:
    """Serves one examination of one case."""

    def __init__(
        self,
        launchers: Sequence[Launcher],
        capabilities: Capabilities,
        scratch: Path,
        plain: bool,
        self_check_in: Path | None = None,
    ) -> None:
        """For the self-check, `self_check_in` is the folder in which its one case is played."""
        self._self_check_in = self_check_in
        self._full_disk: Path | None = None
        self.plain = plain or not any(launcher.forks for launcher in launchers)
        self.traces: list[Trace] = []
        self.comparisons = Comparisons()
        self.is_known: Callable[[Difference], object] = lambda _: False
        self.journal: Journal = []
        self._launchers = launchers
        self._capabilities = capabilities
        self._scratch = scratch

    def play(self, case: Case, counts: bool = True) -> Trace:
        """Unless it only serves as a reference, its comparisons count as the case's."""
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as folder:
            workdir = self._self_check_in or Path(folder, "job")
            if case.suite == "scale":
                trace = play_at_scale(
                    case, self._capabilities, self._launchers[0], workdir, self.plain
                )
            else:
                player = Player(
                    case, self._capabilities, workdir, self.journal, bool(self._self_check_in)
                )
                trace = player.play(self._launchers, self.plain)
            for place in self._scratch, self._launchers[0].folder:
                if shutil.disk_usage(place).free < _LEAST_FREE_BYTES:
                    self._full_disk = place.parent
        self.traces.append(trace)
        if counts:
            self._count_comparisons(case, trace)
        return trace

    def examine(
        self, case: Case, check: Check, is_known: Callable[[Difference], object]
    ) -> list[Difference]:
        """What the check finds, and what no check may overlook: altered rows, crashes and hangs."""
        self.is_known = is_known
        found = list(check(case, self))
        found[:0] = [each for trace in self.traces[:1] for each in trace.altered]
        found += [failure for trace in self.traces for failure in trace.failures]
        if found and self._full_disk:  # A system need not raise an error when a write fails.
            raise Undecided(f"the case failed, but the disk of {self._full_disk} was full")
        return found

    def _count_comparisons(self, case: Case, trace: Trace) -> None:
        counts, restores = self.comparisons, "restored state with saved state"
        made = len(trace.restores) + len(trace.refusals)
        planned = sum(isinstance(step, Restore) for step in case.steps)
        counts.made[restores] += made
        counts.made["pruned checkpoints with the files left"] += trace.pruned
        counts.skip(restores, "the checkpoint had been pruned or saved over", trace.superseded)
        counts.skip(restores, "a rank failed", planned - made - trace.superseded)
        for listed in trace.indexes:
            if listed:
                counts.made["an index with its files"] += 1
            else:
                counts.skip("an index with its files", "the checkpoint has no index")
