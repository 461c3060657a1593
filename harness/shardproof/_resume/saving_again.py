"""Resumes a job that has no step left, and compares what it saves with what it loaded."""

import re
from collections.abc import Collection

from shardproof._files.contents import Checkpoint
from shardproof._resume.findings import kinds_of_state
from shardproof._resume.job import Concluded, ResumedJob, Stop
from shardproof._resume.states import differences, rewritten, shows_training

_COMPARISON = "state saved again with no further step"
_OF_ONE_RANK = re.compile(r"(?i)(rank|shard|worker|process)[-_]?\d")
# Each rank has a random state of its own, so a job of another size cannot have the same.
_OF_THE_RANK_COUNT = re.compile(r"(?i)(rng|random)_states?_\d|world_size|(^|[./_])ranks$")


def save_again(job: ResumedJob, ranks: int, volatile: Collection[str] = ()) -> bool:
    """Returns whether the state was seen to come back. Raises Concluded if some was lost."""
    plan, results = job.plan, job.results
    reshards = ranks != plan.ranks
    purpose = "resuming with no step left" + (f", on {ranks} ranks" if reshards else "")
    run = job.command.run(purpose, plan.steps, ranks, job.straight.folder)
    after = job.states.read(run.folder)
    new = rewritten(after, run)
    saved, again = new.apply(job.final), new.apply(after)
    if run.failure or not shows_training(Checkpoint(""), again):
        results.count(_COMPARISON, f"the command {run.failure or 'saved nothing'}")
        return False
    lost = [each for each in differences(saved, again) if each.part.name not in volatile]
    is_partial = False
    if reshards:
        lost = [each for each in lost if not _OF_THE_RANK_COUNT.search(each.part.name)]
        is_partial = any(_OF_ONE_RANK.search(each.part.name) for each in lost)
        lost = [each for each in lost if not _OF_ONE_RANK.search(each.part.name)]
    if lost or after.problems:
        results.count(_COMPARISON)
        title = f"{kinds_of_state(lost)} did not come back" if lost else after.problems[0]
        remedy = "Load it when the job resumes, after whatever would initialise it again."
        sides = "the checkpoint", "the resumed job"
        results.fail(
            "lost-state", title, remedy, run, "changed-bits", lost, sides, ranks, after.problems
        )
        raise Concluded
    results.count(_COMPARISON, "each rank has files of its own layout" if is_partial else None)
    if not is_partial:
        counts = f", from {plan.ranks} ranks to {ranks}" if reshards else ""
        results.guarantees.append(f"what it saves again with no further step is unchanged{counts}")
    return not is_partial


def reshard(job: ResumedJob, stop: Stop) -> None:
    """Training rounds differently at another rank count, so only the state is compared."""
    ranks = job.plan.resume_ranks
    job.results.notes.append(f"training on {ranks} ranks, whose sums round differently")
    if not save_again(job, ranks):
        job.resume(stop, job.plan.steps, ranks)
        (why,) = job.results.comparisons.counts()[_COMPARISON].skipped
        job.results.doubt(
            f"the job resumes on {ranks} ranks, but its state was not compared, since {why}\n"
            "It must save, in a format that shardproof can join, even if no step is left."
        )
        raise Concluded
