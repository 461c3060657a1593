"""Follows the steps of this process, whichever framework reports them."""

from __future__ import annotations

import atexit
import gc
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from shardproof._observer import background
from shardproof._observer.channel import Channel, end_process
from shardproof._observer.imports import IMPORT_NOTES
from shardproof._observer.records import LOOK, SETTLE, STOP, Arrival, Batch, Holder, SeenValue, Step
from shardproof._observer.variables import (
    CHANNEL_VARIABLE,
    LATE_VARIABLE,
    NOTICE_VARIABLE,
    RANK_VARIABLES,
)

if TYPE_CHECKING:
    from shardproof._observer.summaries import Summariser


class LiveObject(NamedTuple):
    """A live object that has state, with the function that summarises it."""

    name: str
    subject: Any
    purpose: str
    read: Callable[[Summariser], list[SeenValue]]
    is_lasting: bool = True  # Otherwise a step may replace it, so it says nothing at exit.

    def holder(self, summariser: Summariser) -> Holder:
        kind = type(self.subject)
        return Holder(
            self.name, f"{kind.__module__}.{kind.__qualname__}", self.purpose, self.read(summariser)
        )


@dataclass
class Entry:
    """A moment at which a step may have begun."""

    batch: Batch | None
    is_late: bool
    seen: list[tuple[LiveObject, Holder]] | None = None

    def amend(self, subject: Any, values: list[SeenValue]) -> None:
        """Replaces values that the job may set within the step, such as the learning rate."""
        keys = {each.key for each in values}
        for source, holder in self.seen or ():
            if source.subject is subject:
                holder.values[:] = [x for x in holder.values if x.key not in keys] + values


class Observer:
    def __init__(self) -> None:
        self.is_on = CHANNEL_VARIABLE in os.environ
        self.is_told_by_the_job = False  # If it calls `observe`, the hooks keep quiet.
        self._channel: Channel | None = None
        self._step = 1
        self._taken: Entry | None = None
        self._sources: list[LiveObject] = []  # As of the last look.

    @contextmanager
    def giving_up_on_errors(self) -> Iterator[None]:
        """The job goes on unwatched, and the driver learns why."""
        try:
            yield
        except Exception as error:
            if self.is_on:
                self.is_on = False
                traceback.print_exc()
                self._open().tell("failure", f"{type(error).__name__}: {error}")

    @property
    def summariser(self) -> Summariser:
        from shardproof._observer.summaries import Summariser

        return Summariser(self._open().folder)

    def enter(
        self, find: Callable[[], list[LiveObject]], inputs: Any = None, is_late: bool = False
    ) -> Entry:
        """Waits for the driver. This is a new step only if the one before has been taken."""
        from shardproof._observer.batches import batch_of

        entry = Entry(None, is_late)
        with self.giving_up_on_errors():
            self._report_step()
            if self._step == 1:
                background.excuse_busy_threads()
            IMPORT_NOTES.update()
            arrival = Arrival(self._step, *_place(), os.getpid(), None)
            while (answer := self._open().ask("arrival", arrival)) == SETTLE:
                background.wait_for_writers()
                arrival = arrival._replace(open_files=background.files_being_written())
            if answer == STOP:
                end_process()
            entry.batch = batch_of(inputs)
            if answer == LOOK:
                sources = find()
                entry.seen = [(each, each.holder(self.summariser)) for each in sources]
                self._sources = [each for each in sources if each.is_lasting]
            self._strike(entry)
        return entry

    def take(self, entry: Entry) -> None:
        """Says that the step began there. It is reported when the next one begins."""
        self._taken = entry

    def start_over(self) -> None:
        """Forgets the step that a hook has taken, since the job itself says where steps begin."""
        self._taken = None

    def _strike(self, entry: Entry) -> None:
        """Does what the driver asks of a run that tests a fault."""
        if NOTICE_VARIABLE in os.environ:
            from shardproof._observer.notice import trace_this_step

            # The signal may end the process before it has reported the step.
            trace_this_step(lambda: self._tell(self._taken or entry))
        if LATE_VARIABLE in os.environ:
            from shardproof._observer.late_threads import LATE_THREADS

            LATE_THREADS.note_step(self._step)

    def _tell(self, entry: Entry) -> None:
        holders = [holder for _, holder in entry.seen] if entry.seen else None
        self._open().tell("step", Step(self._step, holders, entry.batch, entry.is_late))

    def _report_step(self) -> None:
        if entry := self._taken:
            self._tell(entry)
            self._taken, self._step = None, self._step + 1

    def _report_exit(self) -> None:
        """A job that saves only at its end enters no step after that, so this stands in."""
        if not self.is_on:
            return
        with self.giving_up_on_errors():
            self._report_step()
            if self._open().ask("ending", None) == LOOK:
                holders = [each.holder(self.summariser) for each in self._sources]
                self._open().tell("exit", Step(self._step, holders, None, False))
            else:  # Nothing that the job still writes is needed.
                gc.freeze()  # Python's last collections are a tenth of a short run.
        self.is_on = False

    def _open(self) -> Channel:
        if self._channel is None:
            self._channel = Channel(os.environ[CHANNEL_VARIABLE])
            atexit.register(self._report_exit)
            os.register_at_fork(after_in_child=lambda: setattr(self, "is_on", False))
            usual_exit = os._exit

            def report_and_exit(status: int) -> Any:
                self._report_exit()
                usual_exit(status)

            os._exit = report_and_exit
        return self._channel


def _place() -> tuple[int, int]:
    """Returns this process's rank, and the count of ranks."""
    dist = sys.modules.get("torch.distributed")
    if dist and dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    for rank, size in RANK_VARIABLES:
        if os.environ.get(rank, "").isdecimal() and os.environ.get(size, "").isdecimal():
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1


OBSERVER = Observer()
