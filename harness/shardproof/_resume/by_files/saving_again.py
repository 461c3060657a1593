"""Resumes a job that has no step left, and compares what it saves with what it loaded."""

from collections.abc import Sequence
from typing import NoReturn

from shardproof._core.words import first_few
from shardproof._resume.by_files.comparing import (
    Change,
    FileChanges,
    has_only_changed_arrays,
    kinds_of_state,
    most_telling_first,
)
from shardproof._resume.by_files.recorder import SaveRecorder
from shardproof._resume.by_files.straight import StraightRun
from shardproof._resume.command import CommandRun, Follower, Stop
from shardproof._resume.folders import kind_of
from shardproof._resume.job import Concluded

_COMPARISON = "state saved again with no further step"


def resume_from_the_end(
    straight: StraightRun, steps: int, ranks: int | None = None
) -> tuple[CommandRun, bool]:
    """Returns the run, and whether it saved more than once, as it would if it trained."""
    job, command = straight.job, straight.job.command
    stop = job.stop("the last save", straight.run.folder, straight.state_in(straight.run).files)
    purpose = "resuming with no step left" + (f", on {ranks} ranks" if ranks else "")
    recorder, usual_limit = SaveRecorder(job), command.hang_limit
    if steps < job.plan.total:  # A loop that waits to equal its count never ends then.
        command.hang_limit = min(usual_limit, 3 * straight.run.seconds + 5)
    run = command.run(purpose, steps, ranks or job.plan.ranks, stop, recorder)
    command.hang_limit = usual_limit
    return run, bool(recorder.first_save(run))


def has_saved_its_state(straight: StraightRun, run: CommandRun, outcome: FileChanges) -> bool:
    """To write an export or a file of settings again is no save."""
    is_state = (kind_of(x) in straight.read for each in outcome.unwritten for x in each.files)
    has_rest = any(is_state) if run.is_gated else any(x.has_arrays for x in outcome.unwritten)
    return bool(outcome.compared) and not has_rest


def look_for_the_cause(straight: StraightRun, at_the_end: Sequence[Change]) -> str | None:
    """Reports the state that did not come back. Otherwise it says what did, if that was seen."""
    job, total = straight.job, straight.job.plan.total
    run, has_saved_often = resume_from_the_end(straight, total)
    outcome = straight.compare(run)
    if run.failure or not has_saved_its_state(straight, run, outcome):
        job.results.comparisons.skip(_COMPARISON, f"the command {run.failure or 'saved nothing'}")
        return None
    job.results.comparisons.count(_COMPARISON)
    keys = {each.key for each in at_the_end}
    lost = [each for each in outcome.changes if each.key in keys]
    if has_saved_often or _depends_on_the_count(straight, run, outcome):
        job.give_up(
            "given its last checkpoint, the job trains on, so its state could not be compared\n"
            "If {steps} counts further steps, make it the total, or add shardproof.observe.",
            run,
        )
    # A job may evaluate before it saves, so one number may change though nothing was lost.
    if not all(each.is_small and each.is_float and each.has_no_role for each in lost):
        _report(straight, run, lost)
    others = f" but {kinds_of_state(lost)}, which may be a new score," if lost else ""
    return f"all that it saves{others} came back"


def reshard(straight: StraightRun, stop: Stop) -> None:
    """Training rounds differently at another rank count, so only the state is compared."""
    job, plan = straight.job, straight.job.plan
    ranks, results = plan.resume_ranks, job.results
    run, _ = job.resume(stop, plan.total, Follower, ranks)
    job.require_resumed(run, ranks)
    results.note(f"where training on {ranks} ranks ends, since its sums round differently")
    run, _ = resume_from_the_end(straight, plan.total, ranks)
    outcome = straight.compare(run)
    counts = str(plan.ranks), str(ranks)
    # Each rank has a random state of its own, so a job of another size cannot have the same.
    changes = [
        x
        for x in outcome.changes
        if x.values != counts and x.comparison.part.role != "random-state"
    ]
    unjoined = [
        x
        for x in changes
        if kind_of(x.path) in outcome.uneven or (x.comparison.mismatch and not x.is_small)
    ]
    if run.failure or not has_saved_its_state(straight, run, outcome):
        why = f"the command {run.failure or 'saved nothing'} when no step was left"
    elif lost := [each for each in changes if each not in unjoined]:
        _report(straight, run, lost, ranks)
    elif unjoined:
        why = "each rank has a layout of its own"
    else:
        results.comparisons.count(_COMPARISON)
        results.guarantees.append(
            f"it trains on {ranks} ranks, and saves the same state again there"
        )
        return
    results.comparisons.skip(_COMPARISON, why)
    job.give_up(
        f"the job trains on {ranks} ranks, but its state was not compared, since {why}\n"
        "Add shardproof.observe to its loop, or let it save even if no step is left."
    )


def _depends_on_the_count(straight: StraightRun, run: CommandRun, outcome: FileChanges) -> bool:
    """What a job fails to load is the same for any count. What it goes on to train is not."""
    total = straight.job.plan.total
    if any(each.values == (str(total), str(2 * total)) for each in outcome.changes):
        return True
    if not has_only_changed_arrays(outcome):
        return False
    other, _ = resume_from_the_end(straight, total - 1)
    return not other.failure and has_only_changed_arrays(straight.compare(other, run))


def _report(
    straight: StraightRun, run: CommandRun, lost: Sequence[Change], ranks: int | None = None
) -> NoReturn:
    title = f"{kinds_of_state(lost)} did not come back" + (f" on {ranks} ranks" if ranks else "")
    remedy = "Load it when the job resumes, after whatever would initialise it again."
    unread = sorted(
        {each.path for each in lost if not any(x.startswith(each.path) for x in run.read)}
    )
    if run.is_gated and unread:
        remedy = f"A resumed job never opens {first_few(unread, 5)}. {remedy}"
    problems = [
        each.problem(("the checkpoint", "the resumed job")) for each in most_telling_first(lost)
    ]
    straight.job.results.fail("lost-state", title, remedy, run, problems, ranks)
    raise Concluded
