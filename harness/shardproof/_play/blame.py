"""Whether a rank's failure is the checkpoint's fault, and in what words."""

import textwrap

from shardproof._check.difference import Difference, Location
from shardproof._check.error_summary import error_summary
from shardproof._core.errors import Undecided
from shardproof._processes.job import RankFailure


def blame(failure: RankFailure, setting: Location | None) -> Difference:
    """`setting` is None until the job saves or restores."""
    if setting is None:
        raise Undecided(
            f"rank {failure.rank} failed before it saved or restored anything: "
            f"{failure.error}\n{failure.log}"
        )
    headline = textwrap.shorten(error_summary(failure.error), 160, placeholder=" ...")
    problem = headline if failure.kind == "hang" else f"rank {failure.rank} failed: {headline}"
    return Difference(
        kind=failure.kind, setting=setting, problem=problem, error=failure.error, log=failure.log
    )
