"""Restores a user's checkpoint with their own code, and compares the job with the files."""

from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from shardproof._check.error_summary import error_summary
from shardproof._cli.checkpoint_copy import guarded_copy
from shardproof._config.settings import Settings
from shardproof._core.budget import Budget
from shardproof._core.errors import Undecided, UsageError
from shardproof._core.progress import reporting_activity, say
from shardproof._core.scratch import scratch_folder
from shardproof._files.files import Workspace
from shardproof._files.reading import CheckpointReader
from shardproof._files.verification import compare_with_job
from shardproof._processes.job import RankFailure
from shardproof._search.launchers import limits_of, open_launcher
from shardproof._state.state import Part


def verify(path: Path, ranks: int, settings: Settings) -> dict[str, Any]:
    """Returns the result as JSON."""
    if ranks > (most := settings.system.capabilities.most_ranks):
        raise UsageError(f"a job of this system has at most {most} rank(s)")
    with Workspace() as cleanup:
        # A bad path, or too little room, is refused before the wait for the framework.
        state_bytes = CheckpointReader(cleanup).read(path).size
        scratch = cleanup.enter_context(scratch_folder(settings.scratch))
        waiting = cleanup.enter_context(ExitStack())
        waiting.enter_context(reporting_activity())
        copy = waiting.enter_context(guarded_copy(path, scratch, state_bytes))
        (scratch / "state").mkdir()
        limits = limits_of(settings, Budget(None))
        launcher = open_launcher(settings, settings.environments[0], limits, cleanup)
        is_built, state, faults = False, [], []
        try:
            with launcher.job(ranks, Path.cwd(), plain=not settings.fork) as job:
                job.call("build", model={}, salt=1, ranks=job.size)
                job.call("build_slots")
                is_built = True
                say(f"Restoring into {ranks} ranks")
                job.call("restore", checkpoint=str(copy), save_path="")
                faults = _faults(job.call("unreachable_rows"))
                state = job.call("store_state", folder=str(scratch / "state"))
        except RankFailure as failure:
            if not is_built:
                raise UsageError(f"the model cannot be built or trained:\n{failure.log}") from None
            summary = error_summary(failure.error)
            faults = [f"rank {failure.rank} failed as it restored: {summary}"]
        except Undecided as reason:
            raise UsageError(f"undecided: {reason}") from None
        waiting.close()  # The comparison shows its own progress.
        return compare_with_job(
            lambda x: CheckpointReader(cleanup, x).read(path), state, ranks, faults
        )


def _faults(by_rank: list[list[dict[str, Any]]]) -> list[str]:
    groups: defaultdict[tuple[Part, str], list[dict[str, Any]]] = defaultdict(list)
    for fault in (fault for rank in by_rank for fault in rank):
        part = Part.of_table(fault["table"], fault["slot"])
        groups[part, fault["problem"]].append(fault)
    return [
        f"{part}: {sum(each['count'] for each in group):,} rows {problem}, "
        f"such as {', '.join(group[0]['keys'])}"
        for (part, problem), group in groups.items()
    ]
