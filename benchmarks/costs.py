"""Says on which calls a run spends the machine's CPU time. Nothing else should be running.

usage: costs.py [FLAG ...]

The flags go to `shardproof run`.
"""

import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from typing import Any
from unittest.mock import patch

import psutil
from figures import show

from shardproof._cli import main as shardproof
from shardproof._processes.job import Job


def busy_seconds() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.system + times.nice)


def seconds_of(pids: list[int]) -> dict[int, float]:
    used = {}
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            used[pid] = sum(psutil.Process(pid).cpu_times()[:2])
    return used


class Costs:
    def __init__(self) -> None:
        self.seconds = defaultdict[str, float](float)
        self.ranks = Counter[str]()

    def measuring(self, exchange: Callable[..., Any]) -> Callable[..., Any]:
        def measured(job: Job, method: str, arguments: Any) -> Any:
            before = seconds_of(job.pids)
            try:
                return exchange(job, method, arguments)
            finally:
                self.ranks[method] += job.size
                self.seconds[method] += sum(v - before[k] for k, v in seconds_of(job.pids).items())

        return measured


def main() -> None:
    costs, busy, started = Costs(), busy_seconds(), time.monotonic()
    with (
        patch.object(Job, "_exchange", costs.measuring(Job._exchange)),
        tempfile.TemporaryDirectory() as out,
        redirect_stdout(sys.stderr),
    ):
        shardproof(["run", f"--out={out}", *sys.argv[1:]])
    busy = busy_seconds() - busy
    show("CPU: cores in use", busy / (time.monotonic() - started))
    for method, seconds in sorted(costs.seconds.items(), key=lambda each: -each[1]):
        each = f"{costs.ranks[method]} times {1000 * seconds / costs.ranks[method]:.0f} ms"
        show(f"CPU: % in the ranks' {method} ({each})", 100 * seconds / busy)
    show("CPU: % in the driver", 100 * time.process_time() / busy)
    rest = busy - time.process_time() - sum(costs.seconds.values())
    show("CPU: % in imports, launchers, exits, servers and interrupted saves", 100 * rest / busy)


if __name__ == "__main__":
    main()
