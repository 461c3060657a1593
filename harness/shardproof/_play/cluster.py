"""Plays cases on the ranks of a run's environments."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from shardproof._cases.case import Case
from shardproof._cases.restores import with_undamaged_restores
from shardproof._cases.support import unsupported
from shardproof._core.capabilities import Capabilities
from shardproof._core.errors import Undecided
from shardproof._play.history import Journal
from shardproof._play.player import Player
from shardproof._play.scale import play_at_scale
from shardproof._play.trace import Trace
from shardproof._processes.launcher import Launcher

_LEAST_FREE_BYTES = 1 << 20


class CaseCluster:
    """Serves one examination of one case, which may play variants of the case too."""

    def __init__(
        self,
        launchers: Sequence[Launcher],
        capabilities: Capabilities,
        scratch: Path,
        plain: bool,
        self_check_in: Path | None = None,
    ) -> None:
        """For the self-check, `self_check_in` is the folder in which its one case is played."""
        self.capabilities = capabilities
        self.plain = plain or not any(launcher.forks for launcher in launchers)
        self.traces: list[Trace] = []
        self.journal: Journal = []
        self.full_disk: Path | None = None
        self._launchers = launchers
        self._scratch = scratch
        self._self_check_in = self_check_in

    def play(self, case: Case) -> Trace:
        if not isinstance(case, Case):
            raise TypeError(f"a cluster runs a Case, not a {type(case).__name__}")
        if problem := unsupported(case, self.capabilities):
            raise Undecided(f"the case cannot run: {problem}")
        case = with_undamaged_restores(case)
        launchers = self._launchers
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as folder:
            workdir = self._self_check_in or Path(folder, "job")
            if case.is_filled_by_ranks:
                trace = play_at_scale(case, self.capabilities, launchers[0], workdir, self.plain)
            else:
                is_self_check = bool(self._self_check_in)
                player = Player(case, self.capabilities, workdir, self.journal, is_self_check)
                trace = player.play(launchers, self.plain)
            for place in self._scratch, launchers[0].folder:
                if shutil.disk_usage(place).free < _LEAST_FREE_BYTES:
                    self.full_disk = place.parent
        trace.steps = case.steps
        self.traces.append(trace)
        return trace
