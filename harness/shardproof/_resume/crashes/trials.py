"""Lets faults strike a live job, where what they leave depends on how the job reacts.

Each trial resumes from a complete save, and goes on into the next. What it leaves is one more
crash state.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from shardproof._core.scratch import remove_folder
from shardproof._resume.command import Command
from shardproof._resume.crashes.faults import (
    FullDisk,
    KilledRank,
    LateWriter,
    LiveFault,
    NoticeInASave,
    NoticeInAStep,
)
from shardproof._resume.crashes.judge import Judge
from shardproof._resume.crashes.lanes import Lanes
from shardproof._resume.crashes.points import SavePoint
from shardproof._resume.crashes.recording import RecordedSave, Recording, RecordingFollower
from shardproof._resume.crashes.states import CrashState, even_sample

# The lines of a step before which SIGTERM comes. A long loop is sampled more thinly.
_LINES = (*range(2, 13), 14, 16, 19, 22, 26, 30, 35, 41, 48, 56, 66, 78, 92, 110)
_MOST_POINTS = 8  # For each fault that strikes inside a save.


class LiveTrials:
    def __init__(self, judge: Judge, lanes: Lanes, origin: Recording, save: RecordedSave) -> None:
        self._judge, self._lanes, self._origin, self._save = judge, lanes, origin, save
        self._earlier = [each for each in origin.saves if each.places.stop <= save.places.start]
        self._most = max(1, min(_MOST_POINTS, judge.job.plan.kills // 4))
        self.rehearsal = self.run(lanes.first, LiveFault())

    def all(self) -> list[Recording]:
        """Returns those in which the fault has struck."""
        if self.rehearsal.run.failure:
            return []
        scratch = self._lanes.first.scratch
        notices = [NoticeInAStep(1, scratch)]
        trials = self._lanes.map(self.run, [*notices, *self._faults_in_a_save()], "faults")
        lines = _LINES if notices[0].has_struck and notices[0].depends_on_the_line else ()
        while lines and notices[-1].has_struck:  # It has not, if the loop has fewer lines.
            notices, lines = [NoticeInAStep(each, scratch) for each in lines[:4]], lines[4:]
            trials += self._lanes.map(self.run, notices, "faults")
        return [each for each in trials if each.fault.has_struck]

    def run(self, lane: Command, fault: LiveFault, point: int | None = None) -> Recording:
        """It starts from the folder as it was at that `point` of the save, or else before it."""
        judge, origin, save = self._judge, self._origin, self._save
        point = save.places.start if point is None else point
        progress = self._earlier[-1].progress
        follower = judge.follower(lane, fault, progress, origin.operations[:point])
        if pacer := follower.pacer:
            stride, saved = save.progress - progress, list[int]()
            pacer.on_save = lambda step, *_: saved.append(step)
            pacer.is_over = partial(self._is_over, follower, saved, progress + stride, stride)
        elif isinstance(fault, FullDisk) and fault.is_brief:
            follower.last_operation = save.places.stop
        stop = judge.stop_at(origin, CrashState(point))
        run = lane.run("", save.count, judge.job.plan.ranks, stop, follower)
        trial = follower.recording(run)
        trial.origin, trial.saves = origin, list(self._earlier)
        trial.last_checkpoint = judge.checkpoint_in(run, run.written - run.appended)
        trial.add_unfinished_save(point, save)
        remove_folder(run.folder)
        return trial

    @staticmethod
    def _is_over(
        follower: RecordingFollower, saved: list[int], due: int, stride: int, step: int
    ) -> bool:
        fault = follower.fault
        if fault.has_struck:
            return not fault.keeps_training(step) and step > follower.struck_in + fault.steps(
                stride
            )
        return step > due + 1 and (any(each > due for each in saved) or step > due + 2 * stride + 1)

    def _faults_in_a_save(self) -> Iterator[LiveFault]:
        points, places = [point for _, point in self.rehearsal.points], self._save.places
        if not self.rehearsal.timeline.last:  # A job that is not watched goes on to later saves.
            del points[
                2 * sum(places.start <= at <= places.stop for at, _ in self._origin.points) :
            ]
        writes = _last_writes(points)
        yield from (FullDisk(each, is_brief=False) for each in writes[:1])
        yield from (FullDisk(each, is_brief=True) for each in even_sample(writes, self._most))
        changes = [each for each in points if each.is_new_file]
        yield from map(NoticeInASave, even_sample(changes[1:] or changes, (self._most + 2) // 3, 1))
        firsts = {each.rank: each for each in reversed(changes) if each.kind != "mkdir"}
        if len(firsts) > 1:
            yield from map(KilledRank, even_sample(list(firsts.values()), min(self._most, 3)))
        if any(each.is_background for each in points):
            yield LateWriter()


def _last_writes(points: list[SavePoint]) -> list[SavePoint]:
    """A library is likeliest to overlook the error of the write that closing a file makes."""
    found = []
    for rank in sorted({each.rank for each in points}):
        own = [each for each in points if each.rank == rank and each.kind == "write"]
        found += [one for one, other in pairwise(own) if one.path != other.path] + own[-1:]
    return found
