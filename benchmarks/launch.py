"""Times the reference case from the fork server and launched plainly, and weighs a rank at rest.

The reference case: 2→3 ranks, 10 rows, dim 4, Adam, DECheckpoint. The ways of launching take
turns, so that a busy spell of the machine does not favour one.
"""

import os
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
from figures import show

from shardproof._cases.case import Case, Model, Table
from shardproof._cases.steps import Restore, Save, Start, Train
from shardproof._cases.support import options_of
from shardproof._check.restores import restore_differences
from shardproof._config.settings import make_settings
from shardproof._processes.job import Job
from shardproof._search.testbed import Testbed, open_testbed

ROUNDS = 3
FORKED_PER_ROUND = 5
REFERENCE = Case(
    system="tfra-horovod",
    suite="round-trip",
    model=Model(tables=[Table(name="user", dim=4)], optimizer="adam"),
    steps=[
        Start(ranks=2),
        Train(keys={"user": list(range(10))}, feed="split"),
        Save(),
        Start(ranks=3),
        Restore(),
    ],
)


def seconds_for_the_case(testbed: Testbed, plain: bool) -> float:
    started = time.perf_counter()
    play = testbed.cluster(None, plain).play(REFERENCE)
    if play.failures or restore_differences(play):
        raise SystemExit("the reference case does not hold")
    return time.perf_counter() - started


def seconds_in_the_systems_calls(testbed: Testbed) -> float:
    """What the case would take if jobs started and ended in no time."""
    spent: list[float] = []
    call_each = Job.call_each

    def timed(job: Job, method: str, arguments: Any) -> list[Any]:
        started = time.perf_counter()
        results = call_each(job, method, arguments)
        if method != "leave":
            spent.append(time.perf_counter() - started)
        return results

    with mock.patch.object(Job, "call_each", timed):
        seconds_for_the_case(testbed, plain=False)
    return sum(spent)


def megabytes_at_rest(testbed: Testbed, plain: bool, workdir: Path) -> float:
    """Memory that a rank shares with no other process, after it has trained."""
    options = options_of(REFERENCE, testbed.settings.system.capabilities)
    with testbed.launchers[0].job(3, workdir, plain) as job:
        job.call(
            "build", model=REFERENCE.model.model_dump() | {"options": options}, salt=0, ranks=3
        )
        job.call("train", batch={"user": list(range(10))})
        return statistics.mean(psutil.Process(pid).memory_full_info().uss for pid in job.pids) / 1e6


def main() -> None:
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        settings = make_settings({"out": str(folder)})
        usual = cleanup.enter_context(open_testbed(settings))
        if not usual.launchers[0].forks:
            raise SystemExit("this environment cannot fork")
        # Python finds no bytecode under an empty prefix, as after an install that compiled none.
        with mock.patch.dict(os.environ, PYTHONPYCACHEPREFIX=str(folder)):
            uncompiled = cleanup.enter_context(open_testbed(settings))
        ways = {
            "fork server": (usual, False),
            "plain": (usual, True),
            "plain, no bytecode": (uncompiled, True),
        }
        times: dict[str, list[float]] = {name: [] for name in ways}
        floors = []
        for _ in range(ROUNDS):
            floors += [seconds_in_the_systems_calls(usual) for _ in range(FORKED_PER_ROUND)]
            for name, (testbed, plain) in ways.items():
                for _ in range(1 if plain else FORKED_PER_ROUND):
                    times[name].append(seconds_for_the_case(testbed, plain))
        forked = statistics.median(times["fork server"])
        for name, (testbed, plain) in ways.items():
            seconds = statistics.median(times[name])
            show(f"{name}: seconds a case", seconds)
            show(f"{name}: MB a rank", megabytes_at_rest(testbed, plain, folder))
            if plain:
                target = 20 if testbed is usual else None
                show(f"fork server against {name}: cases a minute", seconds / forked, least=target)
        floor = statistics.median(floors)
        show("the system's own calls: seconds a case", floor)
        show("those alone against plain: cases a minute", statistics.median(times["plain"]) / floor)


if __name__ == "__main__":
    main()
