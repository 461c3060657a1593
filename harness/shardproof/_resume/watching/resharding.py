"""Resumes a watched job on another count of ranks, and compares its state whatever rank holds it."""

from dataclasses import replace
from functools import partial

from shardproof._core.words import first_few
from shardproof._resume.folders import remove_folder
from shardproof._resume.job import ResumedJob
from shardproof._resume.watching import verdicts
from shardproof._resume.watching.conductor import Conductor, Schedule
from shardproof._resume.watching.joining import UNJOINED, joined_moment
from shardproof._resume.watching.pairing import Pair, pairs_of
from shardproof._resume.watching.resumption import Resumption
from shardproof._resume.watching.timeline import Timeline
from shardproof._resume.watching.verdicts import Generation


def judge_resharded(job: ResumedJob, first: Generation, total: int) -> None:
    """Each rank gets other data then, and sums round differently, so only the entry is compared."""
    ranks, expected, results = job.plan.resume_ranks, first.resumption.expected, job.results
    assert first.run.start
    follow = partial(Conductor, job, Schedule(expected.step, expected.step + 1))
    run, conductor = job.resume(first.run.start, total, follow, ranks)
    conductor.finish(run)
    remove_folder(run.folder)
    job.require_resumed(run, ranks, ": its first steps fail" if conductor.has_arrivals else "")
    if expected.step not in conductor.timeline.looks:
        job.give_up(f"the job took no step when it resumed on {ranks} ranks", run)
    before, after = (
        joined_moment(expected.entry),
        joined_moment(conductor.timeline.looks[expected.step]),
    )
    pairs = [x for x in pairs_of(before, after) if not job.plan.ignores(x.name)]
    per_rank = {x.name for x in pairs if x.expected.role == "random-state"}
    unjoined = {
        x.name for x in pairs if _cannot_be_joined(x) and not x.expected.is_scratch
    } - per_rank
    reported = {each.name for each in first.lost}
    joined = replace(
        expected,
        entry=before,
        saver=Timeline({k: joined_moment(v) for k, v in expected.saver.looks.items()}),
        batches=Timeline(),
        fresh=joined_moment(expected.fresh),
        has_later_states=False,
    )
    left_out = per_rank | unjoined | reported
    resumption = Resumption(
        joined, Timeline({expected.step: after}), lambda x: x in left_out or job.plan.ignores(x)
    )
    verdicts.report(job, [Generation(1, run, resumption)], ranks)
    results.note(f"each rank's random state and batches, and later states, on {ranks} ranks")
    if unjoined:
        results.doubt(
            f"the job trains on {ranks} ranks, but some of its state could not be compared\n"
            f"Each rank has its own {first_few(sorted(unjoined), 3)}, and nothing says how they join."
        )
    elif not resumption.losses:
        results.guarantees.append(f"on {ranks} ranks it has the same state, key by key, and trains")


def _cannot_be_joined(pair: Pair) -> bool:
    before, after = pair.expected, pair.found
    if after and before.size and not before.is_split and not before.rows:
        if (
            before.summary.partition("]")[0] != after.summary.partition("]")[0]
            and "]" in before.summary
        ):
            return True  # Its shape follows the count of ranks.
    return UNJOINED in (before.summary, after and after.summary)
