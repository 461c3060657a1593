"""The order of the runs that `check-resume` makes.

By default there are six: two straight through, three that stop or resume, and one that shows either
that the resumed job depends on its checkpoint, or which state it lost.
"""

from shardproof._resume import training
from shardproof._resume.dependence import require_dependence
from shardproof._resume.job import Job
from shardproof._resume.kills import kill_inside_a_save
from shardproof._resume.saving_again import reshard

_USUAL_RUNS = 6


def check(job: Job) -> None:
    """Raises Concluded at the first finding or doubt."""
    plan = job.plan
    reshards = plan.resume_ranks != plan.ranks
    affordable = int((plan.budget or 0) / job.straight.seconds) - 2 * plan.kills
    resumes = (plan.runs or max(_USUAL_RUNS, affordable)) - 3 - reshards
    if stops := training.repeat_and_keep_saves(job, resumes):
        stop, resumed = training.resume_from_each(job, stops)
    else:
        stop, resumed = training.stop_and_resume(job, resumes - 1)
    if reshards:
        reshard(job, stop)
    require_dependence(job, stop)
    if plan.kills:
        kill_inside_a_save(job, stop, resumed)
