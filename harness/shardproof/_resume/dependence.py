"""A job that ignores its checkpoint and starts again from step 0 also ends the same. This tells."""

from shardproof._files.contents import Checkpoint
from shardproof._resume import saves
from shardproof._resume.changed_copy import change_weights
from shardproof._resume.command import CommandRun, copy_folder
from shardproof._resume.job import Concluded, ResumedJob, Stop
from shardproof._resume.states import shows_training


def require_dependence(job: ResumedJob, stop: Stop) -> None:
    """A run that fails is no evidence: a job may check its files, and then make no use of them."""
    run = _resume_with_changed_weights(job, stop)
    if run and not run.failure:
        ignores = not job.differences_at_the_end(run)[0]
        evidence = "it ends the same when the saved weights are changed"
    else:
        run = _resume_from_the_end(job, stop)
        ignores, evidence = _trained_again(job, run, stop), "given its last one, it trains again"
    if ignores:
        job.results.guarantees.clear()
        remedy = "Load the checkpoint if {dir} holds one, and go on from its step."
        title = f"the job ignores its checkpoint: {evidence}"
        job.results.fail("checkpoint-ignored", title, remedy, run, problems=[evidence])
        raise Concluded
    job.results.guarantees.append("the resumed job depends on its checkpoint")


def _resume_with_changed_weights(job: ResumedJob, stop: Stop) -> CommandRun | None:
    """There is no run if the checkpoint has no weights that can be changed."""
    changed = copy_folder(stop.folder, stop.folder.with_name("changed"))
    if not change_weights(job.states.read(changed), changed):
        return None
    purpose = f"resuming from {stop.words} with changed weights, which must show"
    run = job.command.run(purpose, job.plan.steps, job.plan.ranks, changed)
    if run.is_overdue:
        job.results.doubt(f"the command {run.failure}, when {purpose}", run)
        raise Concluded
    return run


def _resume_from_the_end(job: ResumedJob, stop: Stop) -> CommandRun:
    purpose = "resuming from the end, from where it must not train again"
    steps = stop.steps or job.plan.steps
    run = job.command.run(purpose, steps, job.plan.ranks, job.straight.folder)
    if run.failure:
        job.results.doubt(
            f"the command {run.failure}, when {purpose}\n"
            "So nothing shows that it uses its checkpoint. Let it exit with 0 if no step is left.",
            run,
        )
        raise Concluded
    return run


def _trained_again(job: ResumedJob, run: CommandRun, stop: Stop) -> bool:
    """Then it has made all of its saves again, or the one that it made when it stopped."""
    if not stop.steps:
        made, usual = (saves.later_saves(x.operations, job.plan.steps) for x in (run, job.straight))
        return len(made) >= len(usual)
    new = job.states.read_new(run, None)
    is_new = shows_training(job.states.read(stop.folder), new)
    return shows_training(Checkpoint(""), new) and not is_new
