"""Gathers a finding's attachments from the journal of its case."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from shardproof._cases.case import Case
from shardproof._cases.steps import Move
from shardproof._core.capabilities import System
from shardproof._core.registry import all_systems
from shardproof._reports.report import Attachments, RankLog
from shardproof._repro.journal import Called, Damaged, Interrupted, Journal, Listed, Served, Started
from shardproof._repro.script import standalone_script
from shardproof._state.difference import Difference

_MOST_FILES = 60
_MOST_LOGS = 8
_LOG_CHARACTERS = 3000
_LONGEST_SCRIPT = 200_000


@dataclass(frozen=True)
class Occurrence:
    """One failure of one case."""

    case: Case
    differences: list[Difference]
    journal: Journal


def size_of(case: Case) -> int:
    return case.key_count + 5 * len(case.steps)


def attachments_of(occurrence: Occurrence, system: System, adapter: Path) -> Attachments:
    so_far = occurrence.journal[: occurrence.differences[0].evidence.moment + 1]
    sizes = next((event.sizes for event in reversed(so_far) if isinstance(event, Listed)), {})
    jobs = [event for event in so_far if isinstance(event, Started)]
    logs = [
        RankLog(job=number, rank=rank, text=text[-_LOG_CHARACTERS:])
        for number, job in enumerate(jobs, 1)
        for rank, text in enumerate(job.logs)
        if text
    ]
    script, why_not = _script(occurrence, system, adapter)
    return Attachments(
        step=_last_step(occurrence.case, so_far),
        files={str(path): size for path, size in islice(sizes.items(), _MOST_FILES)},
        more_files=max(0, len(sizes) - _MOST_FILES),
        logs=logs[-_MOST_LOGS:],
        script=script,
        set_up=_set_up(occurrence.journal, system) if script else [],
        why_no_script=why_not,
    )


def _script(occurrence: Occurrence, system: System, adapter: Path) -> tuple[str | None, str | None]:
    if occurrence.case.is_filled_by_ranks:
        return None, "the scale suite makes its rows with shardproof's own code"
    if occurrence.differences[0].setting.step == "check":
        return None, "the suite's own code made the comparison"
    if _handles_objects(occurrence):
        return None, "the case moves, damages or lists objects with shardproof's own S3 client"
    try:
        script = standalone_script(
            system, adapter, occurrence.case, occurrence.journal, occurrence.differences
        )
    except Exception as error:  # A user's adapter may be anything, and the report must survive it.
        return None, f"the adapter's source could not be turned into one: {error!r}"
    if len(script) > _LONGEST_SCRIPT:
        return None, "the case is too large; a longer --shrink-budget may help"
    return script, None


def _set_up(journal: Journal, system: System) -> list[str]:
    interrupts = any(isinstance(each, Interrupted) for each in journal)
    programs = dict.fromkeys(x.server.program for x in journal if isinstance(x, Served))
    needs = {
        "NumPy": True,
        "Open MPI's mpirun on PATH": system.uses_mpi,
        "a C compiler named cc": interrupts or system.listens_everywhere,
        **{f"{program} on PATH": True for program in programs},
        "your modules in the folder where you run it": system is not all_systems().get(system.name),
    }
    return [need for need, is_needed in needs.items() if is_needed]


def _handles_objects(occurrence: Occurrence) -> bool:
    journal, is_leak = occurrence.journal, occurrence.differences[0].kind == "leaked-files"
    has_bucket = any(isinstance(each, Served) and each.server.bucket for each in journal)
    return has_bucket and (is_leak or any(isinstance(each, Damaged | Move) for each in journal))


def _last_step(case: Case, so_far: Journal) -> int | None:
    """A check may have played the case with steps added or left out."""
    call = next((event for event in reversed(so_far) if isinstance(event, Called)), None)
    if call is None:
        return None
    numbers = [number for number, step in enumerate(case.steps, 1) if step is call.step]
    return min(numbers, key=lambda number: abs(number - call.step_number), default=None)
