"""Follows one watched run. It decides when the ranks look, which save is kept, and when they stop.

When the ranks have saved, they summarise their state as they enter the next step, and the folder is
copied while they wait there. So the copy and the summaries belong to one moment.
"""

from dataclasses import dataclass
from typing import NamedTuple

from shardproof._observer.records import GO, LOOK, STOP
from shardproof._processes.gate import FileOperation
from shardproof._resume.command import CommandRun, Stop
from shardproof._resume.job import USUAL_STEPS, ResumedJob
from shardproof._resume.watching.keeping import SaveKeeper
from shardproof._resume.watching.pacer import Pacer
from shardproof._resume.watching.saves import holds_weights, kinds_of, main_kind
from shardproof._resume.watching.timeline import trained_size, values_of

MOST_STEPS = 5000  # Before a save.
# A state below both limits is looked at in each of so many steps after the start and after a save.
_SMALL_BYTES, _SMALL_COUNT, _CLOSE_STEPS = 32 << 20, 2000, 32


@dataclass(frozen=True)
class WatchSchedule:
    """Steps are numbered as in a job that never stopped."""

    first: int = 1  # The step that the run should begin with.
    last: int = 0  # It goes on at least until it has taken this one.
    looks: frozenset[int] = frozenset()
    looks_until_saved: frozenset[int] = frozenset()
    looks_always: bool = False  # Until it has saved.
    save_by: int = 0  # It goes on until it has saved, but not past this step.
    is_last: bool = False  # Whether nothing is needed of it after its last step.
    unwanted_kinds: frozenset[str] = frozenset()  # A save must write a file of another kind.


class KeptSave(NamedTuple):
    step: int  # The one that the job entered next.
    stop: Stop


class Conductor(Pacer):
    def __init__(self, job: ResumedJob, schedule: WatchSchedule) -> None:
        super().__init__(job.command, schedule.first)
        self.save: KeptSave | None = None
        self.later_saves: list[int] = []  # The steps that it entered after them.
        self._job, self._schedule = job, schedule
        self._keeper = SaveKeeper(self._folder)
        self._last = schedule.last
        self._looks_always = schedule.looks_always
        self._unseen: set[int] = set()  # The steps that some rank entered with no look.

    def before(self, operation: FileOperation, run: CommandRun) -> None:
        self._keeper.before(operation)
        super().before(operation, run)

    def wants_to_stop(self, run: CommandRun) -> bool:
        if super().wants_to_stop(run):
            return True
        return self._schedule.is_last and self.have_all_exited and self.timeline.last >= self._last

    def _note_save(self, step: int, files: set[str], run: CommandRun) -> None:
        job, schedule, kinds = self._job, self._schedule, kinds_of(files)
        if step == schedule.first or kinds <= schedule.unwanted_kinds:
            return
        # An export may come between two saves, so another save must have what the job resumes from.
        earlier = run.start or (self.save and self.save.stop)
        if (
            earlier
            and main_kind(earlier.folder, run.read & earlier.files or earlier.files) not in kinds
        ):
            return
        if self.save or not schedule.save_by:
            self.later_saves.append(step)
        elif holds_weights(job, self._folder, files, trained_size(self.timeline)):
            if step in self._unseen:  # A rank had gone on, since another seemed to enter the step.
                self._looks_always = True
                return
            copy = self._keeper.keep(run, job.command.scratch / f"save-{job.command.runs}")
            stop = job.stop(f"the save after step {step - 1}", copy, files)
            self.save = KeptSave(step, stop)
            # What `{steps}` counts may be epochs, and the job then ends by itself.
            is_limited = job.plan.steps and not job.command.takes("{steps}")
            usual = step + 1 if is_limited else step + USUAL_STEPS - 1
            self._last = max(self._last, usual, job.plan.steps or 0)

    def _looks_at(self, step: int) -> bool:
        schedule = self._schedule
        since = step - (self.save.step if self.save else schedule.first)
        is_close = since < (2 if self.save else 1) or (since < _CLOSE_STEPS and self._is_small())
        is_early = not self.save and (self._looks_always or step in schedule.looks_until_saved)
        return is_close or is_early or step in schedule.looks or step == self._last

    def _is_small(self) -> bool:
        moments = reversed(self.timeline.moments.values())
        step = next((x for moment in moments for x in moment.values() if x.holders), None)
        values = [value for _, value in values_of(step)] if step else []
        return 0 < len(values) <= _SMALL_COUNT and sum(x.size for x in values) <= _SMALL_BYTES

    def _answer_at(self, step: int) -> str:
        if step > self._last and (self.save or step > self._schedule.save_by):
            return STOP
        if self._looks_at(step):
            return LOOK
        self._unseen.add(step)
        return GO

    def _looks_at_exit(self) -> bool:
        return not (self.save or self._schedule.is_last)
