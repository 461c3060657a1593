"""Resumes a watched job on another count of ranks, and compares its state key by key."""

from dataclasses import replace
from functools import partial

from shardproof._core.scratch import remove_folder
from shardproof._core.words import first_few
from shardproof._resume.job import ResumedJob
from shardproof._resume.watching import verdicts
from shardproof._resume.watching.conductor import Conductor, WatchSchedule
from shardproof._resume.watching.joining import UNJOINED, joined_moment
from shardproof._resume.watching.pairing import ValuePair, pairs_of
from shardproof._resume.watching.resuming import Generation
from shardproof._resume.watching.resumption import Resumption
from shardproof._resume.watching.timeline import Timeline


def judge_resharded(job: ResumedJob, first: Generation) -> None:
    """Each rank gets other data then, and sums round differently, so only the entry is compared."""
    ranks, expected, results = job.plan.resume_ranks, first.resumption.expected, job.results
    assert first.run.start
    follow = partial(Conductor, job, WatchSchedule(expected.step, expected.step + 1))
    run, conductor = job.resume(first.run.start, job.plan.total, follow, ranks)
    conductor.finish(run)
    remove_folder(run.folder)
    job.require_resumed(run, ranks, conductor.how_far)
    if not (entry := conductor.timeline.looks.get(expected.step)):
        job.give_up(f"the job took no step when it resumed on {ranks} ranks", run)
    before, after = joined_moment(expected.entry), joined_moment(entry)
    pairs = [x for x in pairs_of(before, after) if not job.plan.ignores(x.name)]
    own = [each for each in pairs if not (each.is_random or each.expected.is_scratch)]
    unjoined = {each.name for each in own if _cannot_be_joined(each)}
    wanted = {each.name for each in own} - unjoined - {each.name for each in first.lost}
    joined = replace(
        expected,
        entry=before,
        saver=Timeline({k: joined_moment(v) for k, v in expected.saver.looks.items()}),
        batches=Timeline(),
        fresh=joined_moment(expected.fresh),
        has_later_states=False,
    )
    resumption = Resumption(joined, Timeline({expected.step: after}), lambda x: x not in wanted)
    is_sound = verdicts.report(job, [Generation(1, run, conductor, resumption)], ranks)
    results.note(f"each rank's random state and batches, and later states, on {ranks} ranks")
    if unjoined:
        results.doubt(
            f"the job trains on {ranks} ranks, but some of its state could not be compared\n"
            f"Nothing says how the ranks' shares of {first_few(sorted(unjoined), 3)} fit together."
        )
    elif is_sound and not first.lost:
        results.guarantees.append(f"on {ranks} ranks it has the same state, key by key, and trains")


def _cannot_be_joined(pair: ValuePair) -> bool:
    """The ranks' copies differ, or the shape follows the count of ranks."""
    values = [each for each in (pair.expected, pair.found) if each]
    shapes = {
        x.summary.partition("]")[0] for x in values if x.size and "]" in x.summary and not x.rows
    }
    return len(shapes) > 1 or any(each.summary == UNJOINED for each in values)
