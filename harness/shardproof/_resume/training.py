"""Compares the end of a job that stopped and resumed with the end of one that never stopped."""

from collections.abc import Sequence

from shardproof._processes.gate import FileOperation
from shardproof._resume import saves
from shardproof._resume.command import CommandRun, copy_folder
from shardproof._resume.findings import kinds_of_state, some_names
from shardproof._resume.job import Concluded, ResumedJob, Stop
from shardproof._resume.saving_again import save_again
from shardproof._resume.states import differences, is_small, schedule_follows_total, shows_training
from shardproof._state.comparison import Comparison

_COMPARISON = "resumed training with a run that never stopped"


def repeat_and_keep_saves(job: ResumedJob, count: int) -> list[Stop]:
    """Runs straight through again. If the job saves as it goes, some of its saves are kept."""
    operations = job.straight.operations
    starts = saves.later_saves(operations, job.plan.steps)
    points = list(map(saves.PointCounter().point_of, operations))
    numbers = {points[at]: starts.index(at) + 1 for at in saves.spread(starts, count)}
    counter, stops = saves.PointCounter(), []

    def keep(so_far: Sequence[FileOperation]) -> bool:
        if number := numbers.get(counter.point_of(so_far[-1])):
            copy = copy_folder(job.command.folder, job.command.folder.with_name(f"save-{number}"))
            stops.append(Stop(f"save {number} of {len(starts) + 1}", copy))
        return False

    _, second = job.from_nothing("straight through again", job.plan.steps, keep)
    if differing := differences(job.final, second):
        _not_repeatable(job, differing)
    states = [(stop, job.states.read(stop.folder)) for stop in stops]
    whole = [(stop, state) for stop, state in states if not (state.problems or state.is_empty)]
    return [stop for stop, state in whole if shows_training(state, job.final)]


def resume_from_each(job: ResumedJob, stops: list[Stop]) -> tuple[Stop, CommandRun]:
    """Every run is given the full count, from which the job may derive its schedule."""
    runs = []
    for stop in stops:
        runs.append(job.resume(stop, job.plan.steps))
        _require_same_end(job, runs[-1], [stop])
    _note_same_end(job, stops)
    return stops[0], runs[0]


def stop_and_resume(job: ResumedJob, count: int) -> tuple[Stop, CommandRun]:
    """The job saves only at its end, so it is given a smaller count, and then larger ones."""
    first, *later = saves.spread(range(1, job.plan.steps), count)
    run, stopped = job.from_nothing(f"stopping after step {first}", first)
    if not shows_training(stopped, job.final):
        job.results.doubt(
            f"the checkpoints after {first} and {job.plan.steps} steps hold the same weights, "
            "or none, so a comparison would show nothing"
        )
        raise Concluded
    stops = [Stop(f"step {first}", run.folder, first)]
    for steps in later:
        stops.append(Stop(f"step {steps}", job.resume(stops[-1], steps).folder, steps))
    _require_same_end(job, run := job.resume(stops[-1], job.plan.steps), stops)
    _note_same_end(job, stops)
    return stops[-1], run


def _not_repeatable(job: ResumedJob, differing: list[Comparison]) -> None:
    job.results.count(_COMPARISON, "the job is not repeatable")
    job.results.doubt(
        f"the job is not repeatable: two straight runs differ in {some_names(differing)}\n"
        "The usual causes are a random generator with no seed, a data loader with several "
        "workers, and sums whose order depends on threads or on a GPU. If it is only a time or "
        "a path, leave it out with --ignore."
    )
    # A time, for example, would differ in any two saves.
    volatile = {each.part.name for each in differing if is_small(each, job.final)}
    save_again(job, job.plan.resume_ranks, volatile)
    raise Concluded


def _require_same_end(job: ResumedJob, run: CommandRun, stops: list[Stop]) -> None:
    differing, problems = job.differences_at_the_end(run)
    if not (differing or problems):
        job.results.count(_COMPARISON)
        return
    first, cause = stops[0], None
    if first.steps:
        totals = first.steps, job.plan.steps
        cause = schedule_follows_total(job.states.read(first.folder), job.final, totals)
    job.results.count(_COMPARISON, "its schedule depends on the total of steps" if cause else None)
    came_back = save_again(job, job.plan.ranks)
    if cause:
        job.results.doubt(
            f"the job's schedule depends on the total of steps (see {cause!r}), so a run that "
            "stops early trains differently\nLet it save as it goes, such as every other step. "
            "Every run is then given the full count."
        )
        raise Concluded
    title = f"a job that resumed from {_places(stops)} ends differently"
    if problems:
        title, remedy = f"{title}: {problems[0]}", "Check how the job saves after it has resumed."
    elif came_back:
        title += ", though all that it saves again came back"
        remedy = (
            "The cause is outside that state: most often the data position or the random state. "
            "Save and restore both, or derive them from the step."
        )
    else:
        title += f", in {kinds_of_state(differing)}"
        remedy = (
            "A counter that differs shows what started afresh. If none does, suspect the data "
            "position or the random state. To learn more, let the job save when no step is left."
        )
    if first.steps:
        remedy += " If the schedule derives from the total of steps, let the job save as it goes."
    job.results.fail(
        "training-differs", title, remedy, run, "diverged", differing, problems=problems
    )
    raise Concluded


def _note_same_end(job: ResumedJob, stops: list[Stop]) -> None:
    job.results.guarantees.append(f"resumed from {_places(stops)}, it ends as if it never stopped")


def _places(stops: list[Stop]) -> str:
    return " and ".join(stop.words for stop in stops)
