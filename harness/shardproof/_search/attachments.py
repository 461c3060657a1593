"""Makes a finding's attachments from its history: files, logs, a tried script, and that history."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from shardproof._cases.case import Case
from shardproof._cases.steps import Move
from shardproof._check.difference import Difference
from shardproof._core.capabilities import System
from shardproof._core.progress import say
from shardproof._core.recipe import NoRecipe
from shardproof._core.registry import all_systems
from shardproof._play.history import Called, Event, Harmed, Interrupted, Listed, Served, Started
from shardproof._play.stored_history import HistoryHeading, file_of
from shardproof._processes.launcher import Launcher
from shardproof._report.findings import Occurrence
from shardproof._report.report import Attachments, Finding, RankLog
from shardproof._report.scripts.long_script import long_script
from shardproof._report.scripts.outline import Outline
from shardproof._report.scripts.short_script import short_script
from shardproof._report.scripts.trial import shows_bug
from shardproof._report.text import headline

_LONGEST_SCRIPT = 200_000
_MOST_FILES = 60
_MOST_LOGS = 8
_LOG_CHARACTERS = 3000


@dataclass
class Script:
    source: str | None = None
    set_up: list[str] = field(default_factory=list)
    shows_bug: bool | None = None
    why_none: str | None = None


class ScriptWriter:
    def __init__(
        self, system: System, launchers: Sequence[Launcher], statuses_to_run: Sequence[str]
    ) -> None:
        self._system = system
        self._launchers = launchers
        self._statuses_to_run = statuses_to_run

    def write(
        self, finding: Finding, case: Case, events: list[Event], differences: list[Difference]
    ) -> Script:
        """A recipe can drift from its adapter, so a short script that fails gives way to a long."""
        if obstacle := _obstacle(case, events, differences[0]):
            return Script(why_none=obstacle)
        for make in self._short, self._long:
            try:
                outline = Outline(events, differences)
                script = make(headline(finding), case, outline)
            except NoRecipe:
                continue
            except Exception as error:  # A user's code may be anything, and must not cost a report.
                script = Script(why_none=f"it could not be written: {error!r}")
            if len(script.source or "") > _LONGEST_SCRIPT:
                script = Script(why_none="the case is too large; a longer --shrink-budget may help")
            if script.source:
                script.shows_bug = self._try(finding, script.source, case, outline)
                if script.shows_bug is not False:
                    break
        return script

    def _short(self, title: str, case: Case, outline: Outline) -> Script:
        needs = self._usual_needs()
        # A long script sets these itself. Most bugs show without them.
        if variables := [f"{k}={v}" for k, v in self._system.variables.items() if v is not None]:
            needs.append(f"and, to run as in shardproof, the variables {shlex.join(variables)}")
        return Script(short_script(self._system, title, case, outline), needs)

    def _long(self, title: str, case: Case, outline: Outline) -> Script:
        system, events = self._system, outline.events
        needs = self._usual_needs()
        if system.listens_everywhere or any(isinstance(x, Interrupted) for x in events):
            needs.append("a C compiler named cc")
        needs += {f"{x.server.program} on PATH": None for x in events if isinstance(x, Served)}
        if system is not all_systems().get(system.name):
            needs.append("your modules in the folder where you run it")
        adapter = self._launchers[0].adapter_file
        return Script(long_script(system, adapter, title, case, outline), needs)

    def _usual_needs(self) -> list[str]:
        return ["NumPy", "Open MPI's mpirun on PATH"] if self._system.uses_mpi else ["NumPy"]

    def _try(self, finding: Finding, source: str, case: Case, outline: Outline) -> bool | None:
        if finding.status not in self._statuses_to_run:
            return None
        say(f"Running the script of {finding.id}")
        launchers = self._launchers if case.environments else self._launchers[:1]
        with suppress(KeyboardInterrupt), launchers[0].limits.budget.paused("running scripts"):
            return shows_bug(source, outline.first, launchers)
        self._statuses_to_run = ()  # The user wants the report now.
        return None


def _obstacle(case: Case, events: list[Event], first: Difference) -> str | None:
    if case.is_filled_by_ranks:
        return "the scale suite makes its rows with shardproof's own code"
    if first.setting.step == "check":
        return "the suite's own code made the comparison"
    handles_files = any(isinstance(each, Harmed | Move) for each in events)
    has_bucket = any(isinstance(each, Served) and each.server.bucket for each in events)
    if has_bucket and (handles_files or first.kind == "leaked-files"):
        return "the case moves, damages or lists objects with shardproof's own S3 client"
    return None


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
    script = scripts.write(finding, case, cluster.history.events, occurrence.differences)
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
