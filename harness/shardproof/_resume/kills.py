"""Kills a job inside a save, and runs it again."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from shardproof._processes.gate import FileOperation
from shardproof._resume.command import CommandRun, Follower, Stop
from shardproof._resume.findings import Problem
from shardproof._resume.folders import remove_folder
from shardproof._resume.job import Concluded, ResumedJob

_COMPARISON = "training after a kill with a run that never stopped"
_MOST_TELLING = ("open", "rename", "unlink", "mkdir", "write")


class KillTarget(NamedTuple):
    """The first save after a resume, which has an earlier checkpoint to harm."""

    stop: Stop
    steps: int
    operations: Sequence[FileOperation]  # Of the resumed run, up to the end of that save.
    # Resumes from what a kill left, and says in words what is wrong with the run, if anything.
    judge: Callable[[Stop], tuple[CommandRun, str | None, list[Problem]]]


class _Killer(Follower):
    def __init__(self, count: int) -> None:
        self._left = count
        self.operation: FileOperation | None = None

    def kills_before(self, operation: FileOperation, run: CommandRun) -> bool:
        self._left -= operation.path not in run.appended
        self.operation = operation if self._left < 0 else None
        return self._left < 0


def kill_inside_a_save(job: ResumedJob, target: KillTarget) -> None:
    plan, results, stop, are_sound = job.plan, job.results, target.stop, []
    logs = {each.path for each in target.operations if each.kind == "append"}
    operations = [each for each in target.operations if each.path not in logs]
    for at in kill_points(operations, plan.kills, plan.seed):
        purpose = f"resuming from {stop.words}, to be killed at file operation {at + 1}"
        killed = job.command.run(purpose, target.steps, plan.ranks, stop, killer := _Killer(at))
        if not killer.operation:
            results.comparisons.skip(_COMPARISON, "the job did not come to that operation")
            continue
        results.comparisons.count(_COMPARISON)
        left = stop._replace(words="what the kill left", folder=killed.folder)
        run, outcome, problems = target.judge(left)
        remove_folder(run.folder)
        are_sound.append(not outcome)
        if outcome:
            kind, path, _ = killer.operation
            title = (
                f"the save is not atomic: killed before its {kind} of {path!r}, the job {outcome}"
            )
            remedy = (
                "Save under a new name, and rename that into place when every rank has finished."
            )
            if results.fail("save-not-atomic", title, remedy, run, problems):
                raise Concluded
        remove_folder(killed.folder)
    if not are_sound:
        results.doubt("no save was killed, since the job's file operations were not seen")
    elif all(are_sound):
        results.guarantees.append(f"killed at {len(are_sound)} points of a save, it still resumes")


def kill_points(operations: Sequence[FileOperation], count: int, seed: int) -> list[int]:
    """Returns places just after a change to the folder. Each kind of change gets its turn."""
    source = random.Random(seed)
    after = defaultdict(list)
    for at in range(1, len(operations)):
        after[operations[at - 1].kind].append(at)
    for places in after.values():
        source.shuffle(places)
    ranked = sorted(
        (turn, [*_MOST_TELLING, kind].index(kind), at)
        for kind, places in after.items()
        for turn, at in enumerate(places)
    )
    return [at for _, _, at in ranked[:count]]
