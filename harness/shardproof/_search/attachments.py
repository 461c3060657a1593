"""Gathers a finding's attachments from the journal of its case."""

from dataclasses import dataclass
from itertools import islice

from shardproof._cases.case import Case
from shardproof._play.journal import Called, Journal, Listed, Started
from shardproof._report.report import Attachments, Finding, RankLog
from shardproof._search.scripts import Scripts
from shardproof._state.difference import Difference

_MOST_FILES = 60
_MOST_LOGS = 8
_LOG_CHARACTERS = 3000


@dataclass(frozen=True)
class Occurrence:
    """One failure of one case."""

    case: Case
    differences: list[Difference]
    journal: Journal


def size_of(case: Case) -> int:
    return case.key_count + 5 * len(case.steps)


def attachments_of(finding: Finding, occurrence: Occurrence, scripts: Scripts) -> Attachments:
    so_far = occurrence.journal[: occurrence.differences[0].evidence.moment + 1]
    sizes = next((event.sizes for event in reversed(so_far) if isinstance(event, Listed)), {})
    jobs = [event for event in so_far if isinstance(event, Started)]
    logs = [
        RankLog(job=number, rank=rank, text=text[-_LOG_CHARACTERS:])
        for number, job in enumerate(jobs, 1)
        for rank, text in enumerate(job.logs)
        if text
    ]
    script = scripts.write(finding, occurrence.case, occurrence.journal, occurrence.differences)
    return Attachments(
        step=_last_step(occurrence.case, so_far),
        files={str(path): size for path, size in islice(sizes.items(), _MOST_FILES)},
        more_files=max(0, len(sizes) - _MOST_FILES),
        logs=logs[-_MOST_LOGS:],
        script=script.source,
        set_up=script.set_up,
        script_shows_bug=script.shows_bug,
        why_no_script=script.why_none,
    )


def _last_step(case: Case, so_far: Journal) -> int | None:
    """A check may have played the case with steps added or left out."""
    call = next((event for event in reversed(so_far) if isinstance(event, Called)), None)
    if call is None:
        return None
    numbers = [number for number, step in enumerate(case.steps, 1) if step is call.step]
    return min(numbers, key=lambda number: abs(number - call.step_number), default=None)
