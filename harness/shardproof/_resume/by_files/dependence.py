"""A job that ignores its checkpoint and starts again from step 0 also ends the same. This tells.

That a run fails, or saves nothing, is no evidence: a job may check its files and then not use them.
"""

from shardproof._resume.by_files.changed_copy import change_weights
from shardproof._resume.by_files.comparing import (
    Written,
    compare_written,
    has_only_changed_arrays,
    shows_training,
)
from shardproof._resume.by_files.recorder import FirstSave
from shardproof._resume.by_files.saving_again import has_saved_its_state, resume_from_the_end
from shardproof._resume.by_files.straight import StraightRun
from shardproof._resume.command import Stop
from shardproof._resume.folders import copy_folder


def has_saved_again(straight: StraightRun, first: FirstSave, own: FirstSave | None) -> bool:
    """Tells whether a run from the first save began by making that very save."""
    if not own:
        return False
    sides = (Written(each.stop.folder, each.stop.files) for each in (first, own))
    outcome = compare_written(straight.job, *sides)
    return bool(outcome.compared) and not shows_training(outcome.without(straight.volatile))


def require_dependence(
    straight: StraightRun, stop: Stop, steps: int, is_suspect: bool = False
) -> None:
    """The job gets changed weights, or else its last checkpoint and a count of only `steps`.

    `is_suspect` says that it did not open its save, or began by making that save once more.
    """
    job, has_no_effect = straight.job, False
    changed = copy_folder(stop.folder, stop.folder.with_name("changed"))
    if change_weights(job.items(changed, stop.files), changed):
        purpose = f"resuming from {stop.words} with changed weights, which must show"
        run = job.command.run(
            purpose, job.plan.total, job.plan.ranks, stop._replace(folder=changed)
        )
        if not run.failure and shows_training(straight.compare(run).changes):
            return
        # That alone is no finding. A sound job may start afresh when its own checksum fails.
        has_no_effect = not run.failure
    run, has_saved_often = resume_from_the_end(straight, steps)
    outcome = straight.compare(run)
    if not run.failure and has_saved_its_state(straight, run, outcome):
        arrays = [each for each in outcome.changes if not each.is_small]
        if has_saved_often or (arrays and (has_no_effect or has_only_changed_arrays(outcome))):
            job.report_ignored(run, "given its last one, it trains again")
        return
    if has_no_effect and is_suspect:
        job.report_ignored(run, "it ends the same when the saved weights are changed")
    job.give_up(
        "nothing shows that the job uses its checkpoint\n"
        "It opens it, but may train again from the start. Let it save even if no step is left, or "
        "add shardproof.observe to its loop.",
        run,
    )
