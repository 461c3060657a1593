"""Resumes a watched job that saves as it goes. Each run is given the full count of steps."""

from collections.abc import Iterator
from dataclasses import replace

from shardproof._core.scratch import remove_folder
from shardproof._resume.command import CommandRun, Stop
from shardproof._resume.findings import Problem
from shardproof._resume.job import USUAL_STEPS, Concluded, ResumedJob, stopping_points
from shardproof._resume.watching.conductor import MOST_STEPS, Conductor, WatchSchedule
from shardproof._resume.watching.pacer import CannotWatch
from shardproof._resume.watching.pairing import weights_differ
from shardproof._resume.watching.resuming import Generation, resume, schedule_for
from shardproof._resume.watching.resumption import Expectation, Resumption
from shardproof._resume.watching.saves import kinds_of
from shardproof._resume.watching.timeline import Moment, Timeline


def first_schedule(job: ResumedJob) -> WatchSchedule:
    """A job that saves only at its end will be stopped early, and compared with this run there."""
    stops = stopping_points(job.plan.total, 2) if job.command.takes("{steps}") else []
    looks = frozenset(step + after for step in stops for after in (1, 2))
    return WatchSchedule(looks_until_saved=looks, save_by=max(MOST_STEPS, job.plan.total + 1))


def resume_from_saves(job: ResumedJob, run: CommandRun, first: Conductor) -> Iterator[Generation]:
    remove_folder(run.folder)
    generation = _first_resume(job, first)
    while True:
        yield generation
        conductor, earlier = generation.conductor, generation.resumption.expected
        job.require_resumed(generation.run, when=conductor.how_far)
        remove_folder(generation.run.folder)
        if generation.number == 1:
            _compare_ends(job, run, first, generation)
            if not conductor.save:
                _note_no_second_save(job, first, generation)
        if generation.number == job.resumes or not conductor.save:
            return
        before = {k: v for k, v in earlier.batches.moments.items() if k < earlier.step}
        batches = Timeline(before | conductor.timeline.moments)
        generation = _resume(job, conductor, earlier.fresh, batches, generation.number + 1)


def _first_resume(job: ResumedJob, saver: Conductor) -> Generation:
    generation = _resume(job, saver, saver.timeline.looks[1], saver.timeline, 1)
    if schedule := _schedule_for_another_save(job, saver, generation):
        purpose, saver = "from the start, for another save", Conductor(job, schedule)
        run = job.command.run(purpose, job.plan.total, job.plan.ranks, None, saver)
        saver.finish(run)
        remove_folder(run.folder)
        if saver.save and not run.failure:
            generation = _resume(job, saver, saver.timeline.looks[1], saver.timeline, 1)
    if generation.ignores_its_save:
        job.note_damage(generation.run)
        job.report_ignored(generation.run, "it starts afresh")
    return generation


def _schedule_for_another_save(
    job: ResumedJob, saver: Conductor, generation: Generation
) -> WatchSchedule | None:
    """What looked like a save may have been an export, or may hold an earlier step's state."""
    assert saver.save
    step, stop = saver.save
    if generation.ignores_its_save and not _holds_an_optimizer(job, stop):
        limit = max(10 * step, 5 * USUAL_STEPS)
        return replace(first_schedule(job), unwanted_kinds=kinds_of(stop.files), save_by=limit)
    has_gaps = any(each not in saver.timeline.looks for each in range(1, step))
    if not generation.ignores_its_save and generation.resumption.has_no_saved_weight and has_gaps:
        return replace(first_schedule(job), looks_always=True)
    return None


def _holds_an_optimizer(job: ResumedJob, stop: Stop) -> bool:
    parts = (x for item in job.items(stop.folder, stop.files) for x in item.content.state.parts)
    return any(part.role in ("slot", "dense-slot", "hyperparameter") for part in parts)


def _resume(
    job: ResumedJob, saver: Conductor, fresh: Moment, batches: Timeline, number: int
) -> Generation:
    assert saver.save
    step, stop = saver.save
    if step not in saver.timeline.looks:
        raise CannotWatch("the step after its save was not seen to end")
    expected = Expectation(step, saver.timeline.looks[step], saver.timeline, fresh, batches)
    if number < job.resumes:
        schedule = replace(schedule_for(expected), save_by=4 * step + USUAL_STEPS)
    else:
        schedule = replace(schedule_for(expected), is_last=True)
    generation = resume(job, stop, expected, schedule, job.plan.total, number)
    if generation.resumption.losses:
        generation.resumption = _from_an_earlier_step(job, generation) or generation.resumption
    return generation


def _from_an_earlier_step(job: ResumedJob, generation: Generation) -> Resumption | None:
    """An asynchronous save reaches the folder some steps after the state that it holds."""
    late = generation.resumption
    expected, looks = late.expected, late.expected.saver.looks
    earlier = (each for each in reversed(looks) if 1 < each < expected.step)
    if not (step := next((x for x in earlier if not weights_differ(looks[x], late.entry)), None)):
        return None
    if step == min(looks):
        problem: Problem = "missing-state", None, f"it is back at step {step}"
        title = "the job ignores the checkpoint that it saved after resuming"
        remedy = "Check how it finds its latest save, and what it names one after a resume."
        job.results.fail("checkpoint-ignored", title, remedy, generation.run, [problem])
        raise Concluded
    resumed = late.resumed.shifted(step - expected.step)
    other = Resumption(replace(expected, step=step, entry=looks[step]), resumed, job.plan.ignores)
    return other if len(other.losses) < len(late.losses) else None


def _compare_ends(job: ResumedJob, run: CommandRun, first: Conductor, resumed: Generation) -> None:
    """The count of steps is mostly a plain variable, and shows only in where the job ends."""
    resumption, conductor = resumed.resumption, resumed.conductor
    if resumption.expected.saver is not first.timeline or resumption.divergence:
        return
    reached = conductor.reached + resumption.resumed.last - conductor.timeline.last
    if resumption.losses or resumption.batch_change or reached == first.reached:
        return
    if (run if reached > first.reached else resumed.run).status is not None:
        job.results.doubt(
            f"the resumed job {'goes on past' if reached > first.reached else 'ends before'} step "
            f"{first.timeline.last}, up to which the first run trained\n"
            "It may have lost its count of steps or epochs. If its count is of further steps, as "
            "is Keras's `epochs` with no `initial_epoch`, make it the total."
        )


def _note_no_second_save(job: ResumedJob, first: Conductor, resumed: Generation) -> None:
    last = resumed.conductor.timeline.last
    if resumed.run.status is None or any(step <= last for step in first.later_saves):
        job.results.doubt(
            f"the resumed run saved nothing up to step {last}, so no second resume was made\n"
            "If the job saves only its best model, let it save at each evaluation."
        )
    else:
        job.results.note("a second resume, since no step was left after another save")
