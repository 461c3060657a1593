"""Judges a watched job that resumes after a kill. It must have one of its saved states."""

from dataclasses import replace
from functools import partial

from shardproof._resume.command import CommandRun, Stop
from shardproof._resume.findings import Problem, failure_of
from shardproof._resume.job import ResumedJob
from shardproof._resume.kills import KillTarget
from shardproof._resume.watching.conductor import Conductor, WatchSchedule
from shardproof._resume.watching.pairing import weights_differ
from shardproof._resume.watching.resuming import Generation
from shardproof._resume.watching.resumption import Resumption
from shardproof._resume.watching.timeline import Timeline


def kill_target(job: ResumedJob, first: Generation) -> KillTarget | None:
    """There is none if the resumed run made no save, or if another run would save other bits."""
    run, save, expected = first.run, first.conductor.save, first.resumption.expected
    assert run.start
    if first.resumption.divergence or expected.is_at_exit or not (save or expected.has_own_total):
        return None
    operations = run.operations[: save.operations if save else None]
    return KillTarget(run.start, run.steps, operations, partial(_judge, job, first))


def _judge(
    job: ResumedJob, first: Generation, stop: Stop
) -> tuple[CommandRun, str | None, list[Problem]]:
    old = replace(first.resumption.expected, has_later_states=False, batches=Timeline())
    follow = partial(Conductor, job, WatchSchedule(old.step, old.step))
    run, conductor = job.resume(stop, job.plan.total, follow)
    conductor.finish(run)
    if run.failure:
        return run, "cannot resume", [failure_of(run)]
    if not (entry := conductor.timeline.looks.get(old.step)):
        job.give_up("the job took no step when it resumed after a kill", run)
    if save := first.conductor.save:
        new = replace(old, entry=first.conductor.timeline.looks[save.step])
    else:
        new = replace(old, entry=first.conductor.exit, is_at_exit=True)
    if not all(Resumption(x, conductor.timeline, job.plan.ignores).losses for x in (old, new)):
        return run, None, []
    is_fresh = not weights_differ(old.fresh, entry)
    words = "starts afresh" if is_fresh else "resumes with a state that it never had"
    return run, words, [("missing-state", None, f"it {words}")]
