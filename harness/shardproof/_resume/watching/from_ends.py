"""Resumes a watched job that saves only at its end. It is given a small count, then larger ones."""

from collections.abc import Iterator
from dataclasses import replace

from shardproof._resume.command import CommandRun
from shardproof._resume.job import ResumedJob, stopping_points
from shardproof._resume.watching.batches import has_same_batches
from shardproof._resume.watching.conductor import MOST_STEPS, Conductor, WatchSchedule
from shardproof._resume.watching.pairing import pairs_of, weights_differ
from shardproof._resume.watching.resuming import Generation, resume, schedule_for
from shardproof._resume.watching.resumption import Expectation
from shardproof._resume.watching.saves import holds_weights
from shardproof._resume.watching.timeline import Timeline, trained_size


def resume_from_ends(job: ResumedJob, run: CommandRun, first: Conductor) -> Iterator[Generation]:
    plan, straight = job.plan, first.timeline
    if run.status is None or not _saved_at_exit(job, run, first):
        job.lacks_a_checkpoint(run, f" in {straight.last:,} steps")
    # With no count to set, it is resumed from its end, in case it then trains on.
    saver, later = first, [plan.total] * (job.resumes - 1)
    if job.command.takes("{steps}"):
        total, *later = stopping_points(plan.total, job.resumes)
        saver = Conductor(job, WatchSchedule(last=MOST_STEPS, looks=frozenset([2])))
        run = job.command.run(f"stopping at a count of {total}", total, plan.ranks, None, saver)
        job.require_success(run)
    for number, total in enumerate([*later, plan.total], 1):
        if not (files := _saved_at_exit(job, run, saver)):
            job.give_up("the job saved nothing when it was stopped early", run)
        expected = _expected_after_exit(job, saver, straight)
        stop = job.stop(f"the save after step {expected.step - 1}", run.folder, files)
        schedule = schedule_for(expected)
        if number <= len(later):
            schedule = replace(schedule, last=expected.step + MOST_STEPS)
        generation = resume(job, stop, expected, schedule, total, number)
        run, saver = generation.run, generation.conductor
        if generation.ignores_its_save:
            job.report_ignored(run, "it starts afresh")
        yield generation
        job.require_resumed(run, when=saver.how_far)


def _saved_at_exit(job: ResumedJob, run: CommandRun, conductor: Conductor) -> set[str]:
    files, size = conductor.finish(run), trained_size(conductor.timeline)
    return files if holds_weights(job, run.folder, files, size) else set()


def _expected_after_exit(job: ResumedJob, saver: Conductor, straight: Timeline) -> Expectation:
    """If the shorter run was the same as the straight one, that shows how it would have gone on."""
    step, looks = saver.timeline.last + 1, straight.looks
    batches = straight if has_same_batches(straight, saver.timeline) else saver.timeline
    holders = [x for each in saver.exit.values() for x in each.holders or ()]
    has_exit = len(saver.exit) == saver.size and any(x.purpose == "trained" for x in holders)
    common = straight.looks_in_common(saver.timeline)
    pairs = (pair for both in common for pair in pairs_of(*both) if not pair.expected.is_scratch)
    is_same = not any(x.differs and x.holder.purpose in ("scheduler", "optimizer") for x in pairs)
    if step in looks and is_same and (has_exit or common):
        latest = (saver.exit, looks[step]) if has_exit else common[-1]
        if not weights_differ(*latest):
            return Expectation(step, looks[step], straight, looks[1], batches, has_own_total=True)
    if not has_exit:
        job.give_up(
            "the job saves only at its end, and a shorter run is not the same as a longer one\n"
            "So the state that it saved is not known. Let it save every few steps."
        )
    return Expectation(
        step,
        saver.exit,
        saver.timeline,
        looks[1],
        batches,
        has_later_states=False,
        is_at_exit=True,
        has_own_total=True,
    )
