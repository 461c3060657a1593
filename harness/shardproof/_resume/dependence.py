"""A job that ignores its checkpoint and starts again from step 0 also ends the same. This tells."""

from shardproof._checkpoints.contents import Checkpoint
from shardproof._resume import saves
from shardproof._resume.changed_copy import change_weights
from shardproof._resume.command import Run, copy_folder
from shardproof._resume.job import Concluded, Job, Stop
from shardproof._resume.states import shows_training


def require_dependence(job: Job, stop: Stop) -> None:
    plan, results = job.plan, job.results
    changed = copy_folder(stop.folder, stop.folder.with_name("changed"))
    if change_weights(job.states.read(changed), changed):
        purpose = f"resuming from {stop.words} with changed weights, which must show"
        run = job.command.run(purpose, plan.steps, plan.ranks, changed)
        ignores = not (run.failure or job.differences_at_the_end(run)[0])
        evidence = "it ends the same when the saved weights are changed"
    else:
        purpose = "resuming from the end, from where it must not train again"
        run = job.command.run(purpose, stop.steps or plan.steps, plan.ranks, job.straight.folder)
        ignores, evidence = _trained_again(job, run, stop), "given its last one, it trains again"
    if run.is_overdue:
        results.doubt(f"the command {run.failure}, when {purpose}", run)
    elif ignores:
        results.guarantees.clear()
        remedy = "Load the checkpoint if {dir} holds one, and go on from its step."
        title = f"the job ignores its checkpoint: {evidence}"
        results.fail("checkpoint-ignored", title, remedy, run, "missing-state")
    else:
        results.guarantees.append("the resumed job depends on its checkpoint")
        return
    raise Concluded


def _trained_again(job: Job, run: Run, stop: Stop) -> bool:
    """Then it has made all of its saves again, or the one that it made when it stopped."""
    if not stop.steps:
        made, usual = (saves.later_saves(x.operations, job.plan.steps) for x in (run, job.straight))
        return len(made) >= len(usual)
    new = job.states.read_new(run, None)
    is_new = shows_training(job.states.read(stop.folder), new)
    return shows_training(Checkpoint(""), new) and not is_new
