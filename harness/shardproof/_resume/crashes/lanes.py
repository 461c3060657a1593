"""Makes many short runs of the job quickly, by two shortcuts: forks, and several runs at once.

Runs at the same time need a folder each, and so all but one have another path than the job saved
under. Either shortcut can change what a job does. If one seems to, it is dropped.
"""

import resource
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

from shardproof._core.cgroups import cores
from shardproof._core.progress import show_status
from shardproof._observer.variables import IMPORTS_VARIABLE
from shardproof._processes.limits import available_megabytes
from shardproof._resume.command import Command
from shardproof._resume.crashes.forks import ForkServers
from shardproof._resume.job import ResumedJob
from shardproof._resume.watching.injection import site_variables

_MOST_LANES = 32
_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


class Lanes:
    def __init__(self, job: ResumedJob, servers: ForkServers) -> None:
        self._job, self._servers = job, servers
        self._forks = bool(servers)
        self._count = _affordable_lanes(job, servers)
        self.plain = self._lane(0, forks=False)
        self._lanes = self._all_lanes()

    @property
    def first(self) -> Command:
        """It has the job's own folder."""
        return self._lanes[0]

    @property
    def method(self) -> str:
        how = "forked after its imports" if self._forks else "launched plainly"
        if self._forks and (obstacle := self._servers.obstacle):
            how = f"launched plainly, since {obstacle}"
        return f"{how}, {self._count} at a time"

    @property
    def has_a_shortcut(self) -> bool:
        return self._forks or self._count > 1

    def keep_to_one(self) -> None:
        self._count, self._lanes = 1, self._lanes[:1]

    def drop_a_shortcut(self) -> bool:
        """Returns False if there was none left."""
        had_one = self.has_a_shortcut
        self._forks, self._count = self._forks and self._count > 1, 1
        self._lanes = self._all_lanes()
        return had_one

    def map(
        self, work: Callable[[Command, _Task], _Result], tasks: Sequence[_Task], what: str = ""
    ) -> list[_Result]:
        """`what` names the tasks, if their progress is worth showing."""
        free: SimpleQueue[Command] = SimpleQueue()
        for lane in self._lanes:
            free.put(lane)

        def on_a_lane(task: _Task) -> _Result:
            lane = free.get()
            try:
                return work(lane, task)
            finally:
                free.put(lane)

        results: list[_Result] = []
        abandoned = threading.Event()
        for lane in self._lanes:
            lane.is_abandoned = abandoned.is_set
        with ThreadPoolExecutor(self._count) as pool:
            try:
                for result in pool.map(on_a_lane, tasks):
                    results.append(result)
                    if what:
                        status = f"Tried {len(results)} of {len(tasks)} {what}"
                        show_status(status, lambda: len(results) / len(tasks))
            except BaseException:  # Such as Ctrl-C, which must not wait for a run that hangs.
                abandoned.set()
                raise
        return results

    def _all_lanes(self) -> list[Command]:
        return [self._lane(number, self._forks) for number in range(self._count)]

    def _lane(self, number: int, forks: bool) -> Command:
        lane = self._job.command.varied(site_variables(self._job.command), number)
        del lane.variables[IMPORTS_VARIABLE]
        if forks:
            self._servers.serve(lane)
        return lane


def _affordable_lanes(job: ResumedJob, servers: ForkServers) -> int:
    size, by_server = job.results.ranks, servers.notes.values()
    notes = [each for own in by_server for each in own]
    if not (notes and "{dir}" in " ".join(job.command.resumed)) or any(x["has_gpu"] for x in notes):
        return 1
    # Two jobs that meet on one port would mix their ranks.
    ports = {each["variables"].get("MASTER_PORT") for each in notes} - {None}
    is_mpi = any("OMPI_COMM_WORLD_RANK" in each["variables"] for each in notes)
    has_own_port = len(ports) > 1 or ports == {"0"} or (not ports and (size == 1 or is_mpi))
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024 + 1
    most = min(cores() // size, available_megabytes() // (2 * peak * size), _MOST_LANES)
    return max(1, most) if has_own_port and job.command.folder.parent == job.command.scratch else 1
