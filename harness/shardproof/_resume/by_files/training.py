"""Compares the end of a job that stopped and resumed with the end of one that never stopped."""

import time
from functools import partial
from typing import NamedTuple

from shardproof._core.scratch import remove_folder
from shardproof._core.words import first_few, joined_with_and
from shardproof._resume.by_files import dependence
from shardproof._resume.by_files.comparing import (
    Change,
    kinds_of_state,
    most_telling_first,
    shows_training,
    some_names,
)
from shardproof._resume.by_files.recorder import FirstSave, SaveRecorder
from shardproof._resume.by_files.saving_again import look_for_the_cause, reshard
from shardproof._resume.by_files.straight import StraightRun
from shardproof._resume.command import CommandRun, Follower, Stop
from shardproof._resume.job import Concluded, ResumedJob, stopping_points

_COMPARISON = "resumed training with a run that never stopped"
_SIDES = "the run that never stopped", "the resumed run"


class JudgedByFiles(NamedTuple):
    """Holds what the runs have shown of a job that resumes exactly."""

    straight: StraightRun
    stop: Stop  # A save from which it has resumed.
    resumed: list[CommandRun]
    kinds: set[str]  # Of the files that recur in each save. There are none if it saves at its end.


def judge_by_files(job: ResumedJob, run: CommandRun, recorder: SaveRecorder) -> JudgedByFiles:
    job.require_success(run)
    first = recorder.first_save(run)
    straight = StraightRun(job, run, recorder.held_open)
    items = job.items(*straight.state_in(run))
    if not items:
        job.lacks_a_checkpoint(run)
    if job.note_damage(run, Stop("its end", *straight.state_in(run))):
        raise Concluded
    # What recurs may be a record of progress, in a job that saves only at its end.
    saved = job.items(first.stop.folder, first.stop.files) if first else []
    sizes = [max((x.content.size for x in own), default=0) for own in (saved, items)]
    has_arrays = [any(each.has_arrays for each in own) for own in (saved, items)]
    if first and (has_arrays[0] or (not has_arrays[1] and 4 * sizes[0] >= sizes[1])):
        judged = _from_saves(straight, first, recorder.once)
    elif job.command.takes("{steps}"):
        judged = _from_ends(straight)
    else:
        job.give_up(
            "the job cannot be watched, and was not seen to save as it goes\n"
            "Put {steps} where it has its count of steps. To have it watched, let its launcher "
            "pass the environment on, and add shardproof.observe to a loop that has no hook."
        )
    if job.plan.reshards:
        reshard(straight, judged.stop)
    job.results.note("state that the job never saves, except through what it changes in its files")
    return judged


def _from_saves(straight: StraightRun, first: FirstSave, once: set[str]) -> JudgedByFiles:
    """Every run is given the full count, from which the job may derive its schedule."""
    job, stops, runs, kinds = straight.job, [first.stop], [], set(first.cut.kinds.values())
    follow = partial(SaveRecorder, job, kinds)
    for number in range(1, job.resumes + 1):
        run, recorder = job.resume(stops[-1], job.plan.total, follow)
        job.require_resumed(run)
        straight.note_resumed(run, once)
        runs.append(run)
        own = recorder.first_save(run)
        if number == 1:
            has_repeated = dependence.has_saved_again(straight, first, own)
            if has_repeated and not run.may_have_opened_its_save:
                job.report_ignored(run, "it trains again")
        _require_same_end(straight, run, stops, is_by_count=False)
        if number == 1 and (has_repeated or (not own and first.cut.saves > 2)):
            dependence.require_dependence(straight, first.stop, job.plan.total, has_repeated)
        remove_folder(run.folder)
        if not own or number == job.resumes:
            break
        stops.append(own.stop._replace(words=f"save {number + 1}"))
    if not stops[1:]:
        job.results.note("a second resume, since no step was left after another save")
    _note_same_end(job, stops)
    return JudgedByFiles(straight, first.stop, runs, kinds)


def _from_ends(straight: StraightRun) -> JudgedByFiles:
    """The job saves only at its end, so it is given a smaller count, and then larger ones."""
    job, total = straight.job, straight.job.plan.total
    count, *later = stopping_points(total, job.resumes)
    run = job.command.run(f"stopping at a count of {count}", count, job.plan.ranks)
    job.require_success(run)
    if not shows_training(straight.compare(run).changes):
        job.give_up(
            f"the checkpoints after {count} and {total} steps hold the same weights, or none, so a "
            "comparison would show nothing"
        )
    stops: list[Stop] = []
    for steps in [*later, total]:
        stops.append(job.stop(f"step {count}", run.folder, straight.state_in(run).files))
        run, _ = job.resume(stops[-1], count := steps, Follower, purpose=f", up to step {steps}")
        job.require_resumed(run)
        straight.note_resumed(run)
    _require_same_end(straight, run, stops, is_by_count=True)
    fewer = stopping_points(total, job.resumes)[0]
    dependence.require_dependence(straight, stops[-1], fewer, not run.may_have_opened_its_save)
    _note_same_end(job, stops)
    return JudgedByFiles(straight, stops[-1], [run], set())


def _require_same_end(
    straight: StraightRun, run: CommandRun, stops: list[Stop], is_by_count: bool
) -> None:
    job, ended = straight.job, time.monotonic()
    changes = straight.changes_at_the_end(run)
    if changes and not run.may_have_opened_its_save:
        job.report_ignored(run, "it ends differently")
    is_repeatable = True
    if changes and (not is_by_count or all(map(straight.may_be_a_time, changes))):
        time.sleep(max(0, 1 + ended - time.monotonic()))  # A recorded time may be in seconds.
        is_repeatable = _repeat(straight, run)
        changes = [each for each in changes if each.key not in straight.volatile]
    if not changes:
        job.results.comparisons.count(_COMPARISON)
        return
    came_back = look_for_the_cause(straight, changes)
    counters = [each for each in changes if _follows_no_schedule(each)]
    if is_repeatable and is_by_count and not counters:
        # The start may be random, so that only runs from one save can be compared.
        direct, _ = job.resume(stops[0], job.plan.total, Follower, purpose=", to the end at once")
        job.require_resumed(direct)
        if stops[1:] and not straight.compare(run, direct).changes:
            job.results.note("a run that never stopped, since two runs from the start differ")
            return
        job.results.comparisons.skip(_COMPARISON, "the runs had other totals of steps")
        job.give_up(
            f"a job that resumed from {_places(stops)} ends differently, in "
            f"{kinds_of_state(changes)}\n"
            "It may lose its random state or its place in the data, or be unrepeatable, or derive "
            "its schedule from {steps}. To tell, let it save as it goes, or add shardproof.observe."
        )
    if not is_repeatable:
        job.results.comparisons.skip(_COMPARISON, "the job is not repeatable")
        job.give_up(
            f"the job is not repeatable: two runs from one save differ in {some_names(changes)}\n"
            "Its files cannot show more. Add shardproof.observe to its loop, so that it is watched."
        )
    job.results.comparisons.count(_COMPARISON)
    _report_other_end(straight, run, stops, changes, came_back, is_by_count)


def _repeat(straight: StraightRun, run: CommandRun) -> bool:
    """Notes what differs in any two runs, and returns whether that is only such as a time."""
    job = straight.job
    assert run.start
    again, _ = job.resume(run.start, job.plan.total, Follower, purpose=" once more")
    job.require_resumed(again)
    outcome = straight.compare(again, run)
    changes = outcome.changes
    # Some array must be equal, or else the numbers that differ may be the weights.
    has_equal_array = bool(outcome.arrays - {each.name for each in changes})
    if changes and not (has_equal_array and all(map(straight.may_be_a_time, changes))):
        return False
    straight.volatile |= {each.key for each in changes}
    if changes:
        job.results.note(f"{some_names(changes)}, which two runs from one save do not share")
    return True


def _follows_no_schedule(change: Change) -> bool:
    """The total of steps can change a rate and all that it trains, but no count or generator."""
    is_count = all((each or "").lstrip("-").isdecimal() for each in change.values)
    return change.comparison.part.role == "random-state" or (
        is_count and change.comparison.part.role != "scheduler"
    )


def _report_other_end(
    straight: StraightRun,
    run: CommandRun,
    stops: list[Stop],
    changes: list[Change],
    came_back: str | None,
    is_by_count: bool,
) -> None:
    title = f"a job that resumed from {_places(stops)} ends differently"
    remedy = (
        "Its files do not show the cause, which is most often the random state or the place in the "
        "data. Save and restore both, or add shardproof.observe to the loop to learn more."
    )
    if stops[1:] and not is_by_count:
        title = "a job that resumes for the second time ends differently, though the first is exact"
        remedy = (
            "What a resumed job saves is wrong. Look for a count that starts again at a resume."
        )
    elif came_back:
        title += f", though {came_back}"
    unread = sorted({each.path for each in changes if not straight.is_read(each.path)})
    if run.is_gated and unread and all(each.path in unread for each in changes):
        title = f"a resumed job never reads {first_few(unread, 3)}, which ends differently"
        remedy = "Load it on resuming. If it is only a report, leave it out with --ignore."
    problems = [each.problem(_SIDES) for each in most_telling_first(changes)]
    straight.job.results.fail("training-differs", title, remedy, run, problems)
    raise Concluded


def _note_same_end(job: ResumedJob, stops: list[Stop]) -> None:
    job.results.guarantees += [
        f"resumed from {_places(stops)}, it ends as if it never stopped",
        "the resumed job depends on its checkpoint",
    ]


def _places(stops: list[Stop]) -> str:
    return joined_with_and([stop.words for stop in stops])
