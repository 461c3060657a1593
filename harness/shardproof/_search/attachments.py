"""Makes a finding's attachments from its history: files, logs, a tried script, and that history."""

from itertools import islice

from shardproof._cases.case import Case
from shardproof._play.history import Called, Event, Listed, Started
from shardproof._play.stored_history import HistoryHeading, file_of
from shardproof._report.findings import Occurrence
from shardproof._report.report import Attachments, Finding, RankLog
from shardproof._search.scripting import ScriptWriter

_MOST_FILES = 60
_MOST_LOGS = 8
_LOG_CHARACTERS = 3000


def attachments_of(
    finding: Finding, occurrence: Occurrence, scripts: ScriptWriter, versions: list[dict[str, str]]
) -> Attachments:
    case, cluster = occurrence.case, occurrence.cluster
    assert case, "a search finds nothing without a case"
    assert cluster
    heading, events = (
        HistoryHeading(case=case, versions=versions, drawn=occurrence.is_drawn),
        cluster.packed_history,
    )
    so_far = cluster.history.events[: occurrence.differences[0].evidence.moment + 1]
    sizes = next((event.sizes for event in reversed(so_far) if isinstance(event, Listed)), {})
    jobs = [event for event in so_far if isinstance(event, Started)]
    logs = [
        RankLog(job=number, rank=rank, text=text[-_LOG_CHARACTERS:])
        for number, job in enumerate(jobs, 1)
        for rank, text in enumerate(job.logs)
        if text
    ]
    script = scripts.write(finding, occurrence)
    return Attachments(
        step=_last_step(case, so_far),
        files={str(path): size for path, size in islice(sizes.items(), _MOST_FILES)},
        more_files=max(0, len(sizes) - _MOST_FILES),
        logs=logs[-_MOST_LOGS:],
        script=script.source,
        set_up=script.set_up,
        script_shows_bug=script.shows_bug,
        why_no_script=script.why_none,
        history=f"findings/{finding.id}.history" if events else None,
        history_file=file_of(heading, events) if events else b"",
    )


def _last_step(case: Case, so_far: list[Event]) -> int | None:
    """A check may have played the case with steps added or left out."""
    call = next((event for event in reversed(so_far) if isinstance(event, Called)), None)
    if call is None:
        return None
    numbers = [number for number, step in enumerate(case.steps, 1) if step is call.step]
    return min(numbers, key=lambda number: abs(number - call.step_number), default=None)
