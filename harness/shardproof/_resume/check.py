"""The order of the runs that `check-resume` makes.

By default there are six: two straight through, three that stop or resume, and one that shows either
that the resumed job depends on its checkpoint, or which state it lost.
"""

from collections.abc import Callable

from shardproof._report.findings import verdict_of
from shardproof._resume import training
from shardproof._resume.dependence import require_dependence
from shardproof._resume.findings import ResumeFindings
from shardproof._resume.job import Concluded, ResumedJob, ResumePlan
from shardproof._resume.kills import kill_inside_a_save
from shardproof._resume.saving_again import reshard

_USUAL_RUNS = 6


def check(make_job: Callable[[], ResumedJob], plan: ResumePlan, results: ResumeFindings) -> None:
    """Ends at the first finding or doubt, and notes what a known finding left unchecked."""
    reshards = plan.resume_ranks != plan.ranks
    asked = {"--resume-ranks": reshards, "--kill": bool(plan.kills)}
    try:
        job = make_job()
        affordable = int((plan.budget or 0) / job.straight.seconds) - 2 * plan.kills
        resumes = (plan.runs or max(_USUAL_RUNS, affordable)) - 3 - reshards
        if stops := training.repeat_and_keep_saves(job, resumes):
            stop, resumed = training.resume_from_each(job, stops)
        else:
            stop, resumed = training.stop_and_resume(job, resumes - 1)
        if asked.pop("--resume-ranks"):
            reshard(job, stop)
        require_dependence(job, stop)
        if asked.pop("--kill"):
            kill_inside_a_save(job, stop, resumed)
    except Concluded:
        if verdict_of(results.collector.findings, results.collector.doubts) == "holds":
            results.notes.append("whatever else goes wrong, since a known finding ended the runs")
            for flag in filter(asked.get, asked):
                results.doubt(f"a known finding ended the runs before those for {flag}")
