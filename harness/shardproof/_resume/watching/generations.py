"""Gives the order of the runs for a job that is watched.

The first run goes on until it has saved, and for some steps more. The second resumes from that
save, and goes on until it has saved itself. The third resumes from there. If training then takes
another course for no visible reason, a fourth repeats a resume, to see if the job is repeatable.
"""

from functools import partial

from shardproof._resume.command import CommandRun
from shardproof._resume.job import ResumedJob
from shardproof._resume.watching import verdicts
from shardproof._resume.watching.batches import has_same_batches
from shardproof._resume.watching.conductor import Conductor
from shardproof._resume.watching.from_ends import resume_from_ends
from shardproof._resume.watching.from_saves import resume_from_saves
from shardproof._resume.watching.pacer import CannotWatch
from shardproof._resume.watching.pairing import weights_differ
from shardproof._resume.watching.resharding import judge_resharded
from shardproof._resume.watching.resuming import Generation, schedule_for


def judge_by_watching(job: ResumedJob, run: CommandRun, first: Conductor) -> list[Generation]:
    job.require_success(run)
    if 1 not in first.timeline.looks:
        raise CannotWatch("no training step was seen to end")
    job.results.ranks = first.size  # The command may have a count of its own.
    generations: list[Generation] = []
    try:
        for each in (resume_from_saves if first.save else resume_from_ends)(job, run, first):
            generations.append(each)
        _repeat_if_unexplained(job, generations)
    finally:  # A later run may fail, and what the earlier ones lost is lost all the same.
        is_sound = verdicts.report(job, generations)
    if not any(each.resumption.shows_training for each in generations):
        job.give_up("the job had learnt nothing when it saved, so a comparison would show nothing")
    if is_sound:
        verdicts.note_guarantees(job, generations)
    if job.plan.reshards:
        judge_resharded(job, generations[0])
    return generations


def _repeat_if_unexplained(job: ResumedJob, generations: list[Generation]) -> None:
    """If two resumed runs agree, then what sets them apart from the first run is no chance."""
    generation = next((each for each in generations if each.is_unexplained), None)
    if not generation or any(each.resumption.losses for each in generations):
        return
    expected, resumed = generation.resumption.expected, generation.resumption.resumed
    if expected.has_own_total:  # A shorter run has agreed with the first already.
        generation.is_repeatable = generation.are_batches_repeatable = True
        return
    assert generation.run.start
    follow = partial(Conductor, job, schedule_for(expected))
    run, again = job.resume(generation.run.start, job.plan.total, follow, purpose=" once more")
    again.finish(run)
    job.require_resumed(run)
    common = resumed.looks_in_common(again.timeline)
    generation.is_repeatable = not any(weights_differ(*both) for both in common)
    generation.are_batches_repeatable = has_same_batches(resumed, again.timeline)
