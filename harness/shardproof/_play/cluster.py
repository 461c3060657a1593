"""Plays cases on the ranks of a run's environments."""

import shutil
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from shardproof._cases.case import Case
from shardproof._cases.restores import with_undamaged_restores
from shardproof._cases.support import unsupported
from shardproof._core.capabilities import Capabilities
from shardproof._core.errors import Undecided
from shardproof._play.history import Action, Play, PlayHistory, SetAside
from shardproof._play.player import Player
from shardproof._play.scale import play_at_scale
from shardproof._play.stored_history import packed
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
        self.history = PlayHistory()
        self.full_disk: Path | None = None
        self._launchers = launchers
        self._scratch = scratch
        self._self_check_in = self_check_in

    @cached_property
    def packed_history(self) -> bytes | None:
        """It is None if the history is too large to store. No case may be played after this."""
        return packed(self.history)

    def set_aside(self) -> None:
        """Keeps what was seen only in packed form, since a failure may wait for long."""
        _ = self.packed_history
        self.history.events = [
            x if isinstance(x, Action) else SetAside() for x in self.history.events
        ]

    def play(self, case: Case) -> Play:
        if not isinstance(case, Case):
            raise TypeError(f"a cluster runs a Case, not a {type(case).__name__}")
        if problem := unsupported(case, self.capabilities):
            raise Undecided(f"the case cannot run: {problem}")
        case = with_undamaged_restores(case)
        launchers = self._launchers
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as folder:
            workdir = self._self_check_in or Path(folder, "job")
            if case.is_filled_by_ranks:
                play_at_scale(
                    case, self.capabilities, launchers[0], workdir, self.plain, self.history
                )
            else:
                is_self_check = bool(self._self_check_in)
                player = Player(case, self.capabilities, workdir, self.history, is_self_check)
                player.play(launchers, self.plain)
            for place in self._scratch, launchers[0].folder:
                if shutil.disk_usage(place).free < _LEAST_FREE_BYTES:
                    self.full_disk = place.parent
        return self.history.plays[-1]


class StoredCluster(CaseCluster):
    """Starts no ranks. It answers each case with the play of it that a stored history has."""

    def __init__(self, stored: PlayHistory, capabilities: Capabilities) -> None:
        super().__init__([], capabilities, Path(), plain=True)
        self._unused = stored.plays

    def play(self, case: Case) -> Play:
        wanted = with_undamaged_restores(case).model_dump()
        for at, play in enumerate(self._unused):
            if play.case.model_dump() == wanted:
                self.history.events += self._unused.pop(at).events
                return play
        raise Undecided(
            "the suite now goes further than it did when the history was stored, and needs ranks "
            "for that: replay the case"
        )
