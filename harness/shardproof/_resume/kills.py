"""Kills a job inside a save, and runs it again."""

from collections.abc import Sequence
from functools import partial

from shardproof._processes.gate import FileOperation
from shardproof._resume import saves
from shardproof._resume.command import CommandRun
from shardproof._resume.job import Concluded, ResumedJob, Stop

_COMPARISON = "training after a kill with a run that never stopped"


def kill_inside_a_save(job: ResumedJob, stop: Stop, resumed: CommandRun) -> None:
    """It is the first save after a resume, which has an earlier checkpoint to harm."""
    plan, results, ends_the_same = job.plan, job.results, []
    end = next(iter(saves.later_saves(resumed.operations, plan.steps)), None)
    for at in saves.kill_points(resumed.operations[:end], plan.kills, plan.seed):
        purpose = f"resuming from {stop.words}, to be killed at file operation {at + 1}"
        watcher = partial(_has_passed, at)
        killed = job.command.run(purpose, plan.steps, plan.ranks, stop.folder, watcher)
        if killed.status is not None or killed.is_overdue:
            results.count(_COMPARISON, "the job did not come to that operation")
        else:
            results.count(_COMPARISON)
            ends_the_same.append(_run_again(job, killed))
    if ends_the_same and all(ends_the_same):
        kills = len(ends_the_same)
        results.guarantees.append(f"killed at {kills} points of a save, it still ends the same")
    elif not ends_the_same:
        results.doubt("no save was killed, since the job's file operations were not seen")


def _run_again(job: ResumedJob, killed: CommandRun) -> bool:
    """Returns whether it ends the same. A known finding leaves the other points to be tried."""
    run = job.run_from(killed.folder, "again, after the kill", job.plan.steps, job.plan.ranks)
    differing, problems = ([], []) if run.failure else job.differences_at_the_end(run)
    outcomes = {
        "cannot resume": run.failure,
        "ends with a damaged checkpoint": problems,
        "ends differently": differing,
    }
    if outcome := next((words for words, applies in outcomes.items() if applies), None):
        kind, path, _ = killed.operations[-1]
        title = f"the save is not atomic: killed before its {kind} of {path!r}, the job {outcome}"
        remedy = "Save under a new name, and rename that into place when every rank has finished."
        if job.results.fail(
            "save-not-atomic", title, remedy, run, "diverged", differing, problems=problems
        ):
            raise Concluded
    return not outcome


def _has_passed(count: int, operations: Sequence[FileOperation]) -> bool:
    return len(operations) > count
