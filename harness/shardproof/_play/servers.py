"""The servers of one case. Their state between jobs is one of its options."""

from collections.abc import Mapping
from pathlib import Path

from shardproof._cases.case import Spelling
from shardproof._core.capabilities import Capabilities, OptionValue, fits
from shardproof._play.disk import Disk
from shardproof._play.history import PlayHistory, Served
from shardproof._processes.servers import RunningServer


class CaseServers:
    def __init__(
        self,
        capabilities: Capabilities,
        options: Mapping[str, OptionValue],
        folder: Path,
        history: PlayHistory,
    ) -> None:
        needed = (each for each in capabilities.servers if fits(each.when, options))
        self._running = [RunningServer(each, folder) for each in needed]
        self._options = options
        self._history = history

    def before_a_job(self) -> dict[str, str]:
        """Returns the variables that the job's ranks need."""
        for each in self._running:
            state = self._options.get(each.server.state_option or "", "kept")
            if not each.port or state != "kept":
                empty = not each.port or state == "emptied"
                self._history.add(Served(each.server, empty))
                each.start(empty)
        return {name: value for x in self._running for name, value in x.variables.items()}

    def disk(self, workdir: Path, spelling: Spelling | None) -> Disk:
        """Where the case's checkpoints lie."""
        for each in self._running:
            if each.server.bucket:
                from shardproof._play.bucket import MirroredBucket  # Its client is optional.

                return MirroredBucket(workdir, each)
        return Disk(workdir, spelling)

    def close(self) -> None:
        for each in self._running:
            each.kill()
