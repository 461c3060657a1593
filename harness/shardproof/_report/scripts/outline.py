"""Picks the events of a history that a script needs in order to show a difference."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from shardproof._check.difference import Difference
from shardproof._play.history import Began, Called, Event, Harmed, Interrupted, Started

READS = ("export", "lookup", "read_index", "next_checkpoint", "leave")


class Outline:
    def __init__(self, events: list[Event], difference: Difference) -> None:
        self.events = events
        self.first = difference
        self.evidence = self.first.evidence
        self.moment = self.evidence.moment
        # The moments of the states with which the last one is compared.
        self.states = sorted({at for state in self.evidence.expected for at in state})
        self.refusals = self._needed_refusals()
        self.damage = max(self.moments_of(Harmed, range(self.moment)), default=None)
        self._watched = {self.moment, *self.states, *self.refusals}
        self.moments = [at for job in self._jobs() for at in self._needed(job)]

    def has(self, kind: type) -> bool:
        return bool(self.moments_of(kind, self.moments))

    def fails_later_in_job(self, at: int) -> bool:
        is_same_job = at < self.moment and not self.moments_of(Started, range(at, self.moment))
        return self.evidence.is_failure and is_same_job

    def moments_of(self, kind: type, among: Sequence[int]) -> list[int]:
        return [at for at in among if isinstance(self.events[at], kind)]

    def _needed_refusals(self) -> list[int]:
        """A checkpoint that was due to be pruned is missed only if its successor is refused too."""
        refused = {at: x for at, x in enumerate(self.events) if isinstance(x, Called) and x.refused}
        if self.moment not in refused:
            return []
        successors = [at for at, call in refused.items() if not call.displaced]
        return [self.moment, min(successors, key=lambda at: abs(at - self.moment))]

    def _jobs(self) -> Iterator[range]:
        """Yields each with what followed it on disk, as far as the watched moments need it."""
        end = max(self._watched) + 1
        for began, next_play in pairwise([*self.moments_of(Began, range(end)), end]):
            if any(began <= at < next_play for at in self._watched):
                starts = [began, *self.moments_of(Started, range(began, next_play)), next_play]
                yield from map(range, starts, starts[1:])

    def _needed(self, job: range) -> Iterator[int]:
        """A job that only restores and is not looked at is left out, as are idle reads."""
        watched = self._watched.intersection(job)
        calls = {at: x for at in job if isinstance(x := self.events[at], Called)}
        matters = watched or self._saves(job)
        last_act = max((at for at, x in calls.items() if x.method not in READS), default=-1)
        for at in job:
            method = calls[at].method if at in calls else None
            # A lookup may change what comes after it.
            acts = (
                method not in READS or method == "leave" or (method == "lookup" and at < last_act)
            )
            is_of_job = isinstance(self.events[at], Started | Called)
            if at in watched or not is_of_job or (matters and acts):
                yield at

    def _saves(self, job: range) -> bool:
        events = (self.events[at] for at in job)
        return any(
            isinstance(x, Interrupted) or (isinstance(x, Called) and x.method.startswith("save"))
            for x in events
        )
