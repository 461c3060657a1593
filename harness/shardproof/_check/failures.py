"""Words the calls that did not return as differences."""

import textwrap

from shardproof._check.difference import Difference, Evidence
from shardproof._check.error_summary import error_summary
from shardproof._play.history import Failed, Play, Refused


def failures(play: Play) -> list[Difference]:
    return list(map(_as_difference, play.failures))


def lost_too_early(play: Play) -> list[Difference]:
    """A save that was due to be pruned may be gone, but only once its successor is whole."""
    refusals = play.of(Refused)
    no_successor = {each.strikes for each in refusals if not each.displaced}
    return [
        _as_difference(x.failure) for x in refusals if x.displaced and x.strikes in no_successor
    ]


def _as_difference(failed: Failed) -> Difference:
    if failed.kind == "no-latest":
        problem = "the system finds no latest checkpoint"
    else:
        problem = textwrap.shorten(error_summary(failed.error or ""), 160, placeholder=" ...")
    return Difference(
        kind="missing-state" if failed.kind == "no-latest" else failed.kind,
        setting=failed.setting,
        problem=f"rank {failed.rank} failed: {problem}" if failed.kind == "crash" else problem,
        error=failed.error,
        log=failed.log,
        evidence=Evidence(failed.moment, failed.due, is_failure=True),
    )
