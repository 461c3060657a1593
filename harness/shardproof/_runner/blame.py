"""Whether a rank's failure is the checkpoint's fault, and in what words."""

import textwrap

from shardproof._core.errors import Undecided
from shardproof._jobs.job import RankFailure
from shardproof._state.difference import Difference, Setting
from shardproof._state.error_summary import gist


def blame(failure: RankFailure, setting: Setting | None) -> Difference:
    """`setting` is None until the job saves or restores."""
    if setting is None:
        raise Undecided(
            f"rank {failure.rank} failed before it saved or restored anything: "
            f"{failure.error}\n{failure.log}"
        )
    headline = textwrap.shorten(gist(failure.error), 160, placeholder=" ...")
    problem = headline if failure.kind == "hang" else f"rank {failure.rank} failed: {headline}"
    return Difference(
        kind=failure.kind, setting=setting, problem=problem, error=failure.error, log=failure.log
    )
