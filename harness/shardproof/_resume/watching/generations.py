"""Gives the order of the runs for a job that is watched.

The first run goes on until it has saved, and for some steps more. The second resumes from that
save, and goes on until it has saved itself. The third resumes from there. If training then takes
another course for no visible reason, a fourth repeats a resume, to see whether the job is repeatable.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from shardproof._resume.command import CommandRun, Stop
from shardproof._resume.findings import Problem, failure_of
from shardproof._resume.folders import remove_folder
from shardproof._resume.job import USUAL_STEPS, ResumedJob, stopping_points
from shardproof._resume.kills import KillTarget
from shardproof._resume.watching import verdicts
from shardproof._resume.watching.batches import batch_pairs
from shardproof._resume.watching.conductor import CannotWatch, Conductor, Schedule
from shardproof._resume.watching.pairing import pairs_of
from shardproof._resume.watching.resharding import judge_resharded
from shardproof._resume.watching.resumption import Expectation, Resumption, weights_differ
from shardproof._resume.watching.saves import (
    has_opened_its_save,
    holds_weights,
    kinds_of,
    main_kind,
)
from shardproof._resume.watching.timeline import Moment, Timeline, trained_size
from shardproof._resume.watching.verdicts import Generation

MOST_STEPS = 5000  # Before the first save.


class _Start(NamedTuple):
    """A save, with what a job that resumes from it should do."""

    stop: Stop
    expected: Expectation
    later_saves: list[int]  # Of the run that saved.


class _Resumed(NamedTuple):
    generation: Generation
    conductor: Conductor
    total: int


def first_schedule(job: ResumedJob) -> Schedule:
    """A job that saves only at its end will be stopped early, and compared with this run there."""
    stops = stopping_points(job.plan.total, 2) if job.command.takes("{steps}") else []
    looks = frozenset(step + after for step in stops for after in (1, 2))
    return Schedule(looks_until_saved=looks, save_by=max(MOST_STEPS, job.plan.total + 1))


def judge_by_watching(job: ResumedJob, run: CommandRun, first: Conductor) -> KillTarget | None:
    job.require_success(run)
    if not first.timeline.looks:
        raise CannotWatch("no training step was seen to end")
    resumes: list[_Resumed] = []
    try:
        resumes.extend(_from_saves(job, run, first) if first.save else _from_ends(job, run, first))
        _repeat_if_unexplained(job, resumes)
    finally:
        verdicts.report(job, [each.generation for each in resumes])
    if not any(each.generation.resumption.shows_training for each in resumes):
        job.give_up("the job had learnt nothing when it saved, so a comparison would show nothing")
    generation, _, total = resumes[0]
    if job.plan.reshards:
        judge_resharded(job, generation, job.plan.total)
    return _kill_target(job, resumes[0]._replace(total=total))


def _from_saves(job: ResumedJob, run: CommandRun, first: Conductor) -> Iterator[_Resumed]:
    """The job saves as it goes, so each run is given the full count of steps."""
    remove_folder(run.folder)
    resumed = _first_resume(job, first)
    while True:
        generation, conductor, total = resumed
        yield resumed
        job.require_resumed(generation.run, when=_when_it_failed(conductor))
        remove_folder(generation.run.folder)
        if generation.number == job.resumes:
            return
        if not conductor.save:
            _lacks_another_save(job, resumed, first)
            return
        earlier = generation.resumption.expected
        before = {k: v for k, v in earlier.batches.moments.items() if k < earlier.step}
        start = _start_of(conductor, earlier.fresh, Timeline(before | conductor.timeline.moments))
        resumed = _resume(job, start, total, generation.number + 1)


def _first_resume(job: ResumedJob, saver: Conductor) -> _Resumed:
    """What looked like a save may have been an export, or may hold an earlier step's state."""
    schedule, total = first_schedule(job), job.plan.total
    for may_try_again in True, False:
        assert saver.save
        start = _start_of(saver, saver.timeline.looks[1], saver.timeline)
        resumed = _resume(job, start, total, 1)
        run, resumption = resumed.generation.run, resumed.generation.resumption
        is_ignored = _ignores_its_save(run, resumption)
        if is_ignored and may_try_again and not _may_hold_slots(job, start):
            limit = max(10 * saver.save.step, 5 * USUAL_STEPS)
            schedule = replace(schedule, unwanted_kinds=kinds_of(start.stop.files), save_by=limit)
        elif (
            not is_ignored and resumption.has_no_saved_weight and may_try_again and _has_gaps(saver)
        ):
            schedule = replace(schedule, looks_always=True)
        else:
            break
        saver = Conductor(job, schedule)
        again = job.command.run(
            "from the start, for another save", total, job.plan.ranks, None, saver
        )
        saver.finish(again)
        remove_folder(again.folder)
        if again.failure or not saver.save:
            break
    if is_ignored:
        job.note_damage(run)
        job.report_ignored(run, "it starts afresh")
    return resumed


def _from_ends(job: ResumedJob, run: CommandRun, first: Conductor) -> Iterator[_Resumed]:
    """The job saves only at its end, so it is given a smaller count, and then larger ones."""
    plan, straight = job.plan, first.timeline
    if run.status is None or not _saved_at_exit(job, run, first):
        job.lacks_a_checkpoint(run, f" in {straight.last:,} steps")
    # With no count to set, it is resumed from its end, in case it then trains on.
    saver, later = first, [plan.total] * (job.resumes - 1)
    if job.command.takes("{steps}"):
        total, *later = stopping_points(plan.total, job.resumes)
        saver = Conductor(job, Schedule(last=MOST_STEPS, looks=frozenset([2])))
        run = job.command.run(f"stopping at a count of {total}", total, plan.ranks, None, saver)
        job.require_success(run)
    for number, total in enumerate([*later, plan.total], 1):
        if not ((files := _saved_at_exit(job, run, saver)) and saver.exit):
            job.give_up("the job saved nothing when it was stopped early", run)
        step = saver.exit[0].number
        stop = job.stop(f"the save after step {step - 1}", run.folder, files)
        start = _Start(stop, _expected_after_exit(saver, straight), [])
        resumed = _resume(job, start, total, number, runs_to_its_end=number <= len(later))
        run, saver = resumed.generation.run, resumed.conductor
        if _ignores_its_save(run, resumed.generation.resumption):
            job.report_ignored(run, "it starts afresh")
        yield resumed
        job.require_resumed(run, when=_when_it_failed(saver))


def _saved_at_exit(job: ResumedJob, run: CommandRun, conductor: Conductor) -> set[str]:
    files = conductor.finish(run)
    return (
        files if holds_weights(job, run.folder, files, trained_size(conductor.timeline)) else set()
    )


def _expected_after_exit(saver: Conductor, straight: Timeline) -> Expectation:
    """If the shorter run was the same as the straight one so far, that shows how it would go on."""
    step, looks = saver.exit[0].number, straight.looks
    common = [(looks[k], v) for k, v in saver.timeline.looks.items() if k in looks]
    settings = (
        x
        for both in common
        for x in pairs_of(*both)
        if x.holder.purpose in ("scheduler", "optimizer")
    )
    is_seen = step in looks and any(x.purpose == "trained" for x in saver.exit[0].holders or ())
    is_same = not any(x.differs and not x.expected.is_scratch for x in settings)
    has_same_batches = all(
        a.digests == b.digests for *_, a, b in batch_pairs(straight, saver.timeline)
    )
    batches = straight if has_same_batches else saver.timeline
    if is_seen and is_same and not weights_differ(saver.exit, looks[step]):
        return Expectation(step, looks[step], straight, looks[1], batches, has_own_total=True)
    if not is_seen and step in looks and common and not weights_differ(*common[-1]):
        return Expectation(step, looks[step], straight, looks[1], batches, has_own_total=True)
    return Expectation(step, saver.exit, saver.timeline, looks[1], batches, False, True, True)


def _start_of(saver: Conductor, fresh: Moment, batches: Timeline) -> _Start:
    assert saver.save
    step = saver.save.step
    if step not in saver.timeline.looks:
        raise CannotWatch("the step after its save was not seen to end")
    expected = Expectation(step, saver.timeline.looks[step], saver.timeline, fresh, batches)
    return _Start(saver.save.stop, expected, saver.later_saves)


def _resume(
    job: ResumedJob, start: _Start, total: int, number: int, runs_to_its_end: bool = False
) -> _Resumed:
    expected, stop = start.expected, start.stop
    schedule = _schedule_for(expected)
    if runs_to_its_end:
        schedule = replace(schedule, last=expected.step + MOST_STEPS)
    elif not expected.has_own_total and (number < job.resumes or job.plan.kills):
        kind = main_kind(stop.folder, stop.files)
        schedule = replace(schedule, save_by=4 * expected.step + USUAL_STEPS, wanted_kind=kind)
    run, conductor = job.resume(stop, total, partial(Conductor, job, schedule))
    conductor.finish(run)
    if expected.step not in conductor.timeline.looks:
        job.require_resumed(run, when=_when_it_failed(conductor))
        advice = "Let it save every few steps, or put {steps} where it has its count of steps."
        job.give_up(f"the job took no step when it resumed from {stop.words}\n{advice}", run)
    resumption = Resumption(expected, conductor.timeline, job.plan.ignores)
    if resumption.losses and not expected.has_own_total:
        resumption = _from_an_earlier_step(job, run, resumption) or resumption
    return _Resumed(Generation(number, run, resumption), conductor, total)


def _schedule_for(expected: Expectation) -> Schedule:
    last = max(expected.step + 1, expected.batches.last, expected.saver.last)
    looks = {expected.step + 1, *(expected.saver.looks if expected.has_later_states else ())}
    return Schedule(expected.step, last, frozenset(looks))


def _from_an_earlier_step(job: ResumedJob, run: CommandRun, late: Resumption) -> Resumption | None:
    """An asynchronous save reaches the folder some steps after the state that it holds."""
    expected, looks = late.expected, late.expected.saver.looks
    for step in [each for each in reversed(looks) if each < expected.step]:
        if step > 1 and not weights_differ(looks[step], late.entry):
            if step == min(looks):
                problem: Problem = "missing-state", None, f"it is back at step {step}"
                title = "the job ignores the checkpoint that it saved after resuming"
                remedy = "Check how it finds its latest save, and what it names one after a resume."
                job.results.fail("checkpoint-ignored", title, remedy, run, [problem])
            earlier = replace(expected, step=step, entry=looks[step])
            other = Resumption(
                earlier, late.resumed.shifted(step - expected.step), job.plan.ignores
            )
            return other if len(other.losses) < len(late.losses) else None
    return None


def _ignores_its_save(run: CommandRun, resumption: Resumption) -> bool:
    """A job that opens its save and gets some of it back has lost the rest."""
    has_opened = has_opened_its_save(run)
    if has_opened is False:
        return resumption.has_no_saved_weight
    is_elsewhere = any(
        x.holder.purpose == "model" and x.differs and not x.partner
        for x in pairs_of(resumption.entry, resumption.expected.fresh)
    )
    return resumption.is_fresh and not is_elsewhere


def _may_hold_slots(job: ResumedJob, start: _Start) -> bool:
    """Then it is a checkpoint for certain, and no export."""
    parts = (
        part
        for x in job.items(start.stop.folder, start.stop.files)
        for part in x.content.state.parts
    )
    return any(part.role in ("slot", "dense-slot", "hyperparameter") for part in parts)


def _has_gaps(saver: Conductor) -> bool:
    assert saver.save
    return any(step not in saver.timeline.looks for step in range(1, saver.save.step))


def _when_it_failed(conductor: Conductor) -> str:
    if conductor.timeline.moments:
        return f": it fails after it has entered step {conductor.timeline.last}"
    return (
        ": its first step fails" if conductor.has_arrivals else ": it fails before its first step"
    )


def _lacks_another_save(job: ResumedJob, resumed: _Resumed, first: Conductor) -> None:
    generation, conductor, _ = resumed
    if generation.number > 1:
        return
    was_due = any(step <= conductor.timeline.last for step in first.later_saves)
    if was_due or generation.run.status is None:
        job.results.doubt(
            f"the resumed run saved nothing up to step {conductor.timeline.last}, so no second "
            "resume was made\nIf the job saves only its best model, let it save at each evaluation."
        )
    else:
        job.results.note("a second resume, since no step was left after another save")


def _repeat_if_unexplained(job: ResumedJob, resumes: list[_Resumed]) -> None:
    """If two resumed runs agree with each other, what sets them apart from the first is no chance."""
    at = next((at for at, each in enumerate(resumes) if each.generation.is_unexplained), None)
    if at is None or any(each.generation.resumption.losses for each in resumes):
        return
    generation, _, total = resumes[at]
    resumption, is_repeatable, has_same_batches = generation.resumption, True, True
    if not resumption.expected.has_own_total:  # Otherwise two runs have agreed already.
        assert generation.run.start
        follow = partial(Conductor, job, _schedule_for(resumption.expected))
        run, again = job.resume(generation.run.start, total, follow, purpose=" once more")
        again.finish(run)
        job.require_resumed(run)
        looks = resumption.resumed.looks
        common = [(looks[k], v) for k, v in again.timeline.looks.items() if k in looks]
        is_repeatable = not any(weights_differ(*both) for both in common)
        pairs = batch_pairs(resumption.resumed, again.timeline)
        has_same_batches = all(a.digests == b.digests for *_, a, b in pairs)
    known = generation._replace(
        is_repeatable=is_repeatable, are_batches_repeatable=has_same_batches
    )
    resumes[at] = resumes[at]._replace(generation=known)


def _kill_target(job: ResumedJob, resumed: _Resumed) -> KillTarget | None:
    generation, conductor, total = resumed
    run, expected, save = generation.run, generation.resumption.expected, conductor.save
    if not (run.start and (save or expected.has_own_total)):
        return None
    states = [
        expected.entry,
        conductor.timeline.looks.get(save.step, {}) if save else conductor.exit,
    ]
    is_repeatable = generation.is_repeatable is not False

    def judge(stop: Stop) -> tuple[CommandRun, str | None, list[Problem]]:
        follow = partial(Conductor, job, Schedule(expected.step, expected.step))
        again, watched = job.resume(stop, job.plan.total, follow)
        watched.finish(again)
        if again.failure:
            return again, "cannot resume", [failure_of(again)]
        if not (entry := watched.timeline.looks.get(expected.step)):
            job.give_up("the job took no step when it resumed after a kill", again)
        outcomes = [
            Resumption(
                replace(
                    expected,
                    entry=x,
                    has_later_states=False,
                    batches=Timeline(),
                    is_at_exit=x is conductor.exit,
                ),
                watched.timeline,
                job.plan.ignores,
            )
            for x in states
        ]
        lost = [
            [
                x
                for x in each.losses
                if is_repeatable
                or not at
                or not x.expected.size
                or not x.expected.summary.count("[")
            ]
            for at, each in enumerate(outcomes)
        ]
        if not all(lost):
            return again, None, []
        words = (
            "starts afresh"
            if not weights_differ(expected.fresh, entry)
            else "resumes with a state that it never had"
        )
        return again, words, [("missing-state", None, f"it {words}")]

    return KillTarget(run.start, total, run.operations[: save.operations if save else None], judge)
