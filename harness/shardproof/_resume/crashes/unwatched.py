"""Judges the crash states of a job that cannot be watched, by what it writes up to its end.

Its last save must equal that of a run from a complete save. A job that trains again from the start
ends the same, so the judge also counts how many saves the job makes on the way.
"""

import os
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import median_high
from typing import NamedTuple

from shardproof._core.scratch import remove_folder
from shardproof._resume.by_files.comparing import shows_training, some_names
from shardproof._resume.by_files.cuts import MadeFile, first_cut
from shardproof._resume.by_files.training import JudgedByFiles
from shardproof._resume.command import Command, CommandRun
from shardproof._resume.crashes.faults import LiveFault
from shardproof._resume.crashes.judge import MOST_SAVES, Inconclusive, Judge, StartOutcome
from shardproof._resume.crashes.lanes import Lanes
from shardproof._resume.crashes.recording import RecordedSave, Recording, prunes
from shardproof._resume.crashes.states import CrashState
from shardproof._resume.crashes.tree import FolderTree, RecordedOperation
from shardproof._resume.folders import kind_of
from shardproof._resume.job import stopping_points


class _WrittenFile(NamedTuple):
    made: MadeFile
    begins: int
    ends: int  # The count of operations after which it is whole, and has its name.


class FilesJudge(Judge):
    def __init__(self, judged: JudgedByFiles) -> None:
        super().__init__(judged.straight.job, judged.resumed, judged.straight.logs)
        self._straight, self._kinds = judged.straight, judged.kinds
        self._references: list[CommandRun] = []  # From the first two saves.
        self._fresh: CommandRun | None = None
        self._is_seeded = False
        self._one_at_a_time = threading.Lock()

    def may_read(self, path: str) -> bool:
        return True  # All that it writes is compared, so no file may differ by its folder.

    def record(self, lane: Command, fault: LiveFault, like: Recording | None) -> Recording:
        if not self._kinds:
            return self.record_ends(lane, fault, stopping_points(self.total, 2))
        recording = self.record_run(lane, self.follower(lane, fault), self.total)
        saves = recording.saves = (
            self._saves_like(like, recording) if like else self._saves_in(recording)
        )
        rest = range(saves[-1].places.stop if saves else 0, len(recording.operations))
        prunes_late = prunes(recording.operations, rest) and not any(map(recording.prunes, saves))
        may_go_on = self.job.command.takes("{steps}") and self.total == self.job.plan.total
        if (prunes_late or not saves[1:]) and may_go_on and not like:
            self.total *= 2
            return self.record(lane, fault, like)
        return recording

    def calibrate(self, lanes: Lanes, recording: Recording) -> None:
        if not recording.saves[1:]:
            raise Inconclusive("the job must save twice before its last save; raise --steps")
        states = [CrashState(0), *(CrashState(each.places.stop) for each in recording.saves[:2])]
        self._fresh, *self._references = lanes.map(partial(self._start, recording), states)
        self.needs_a_checkpoint = bool(self._fresh.failure)
        if self.needs_a_checkpoint or not self._kinds:
            count = self.total if self._kinds else self._fewer_steps
            self._fresh = lanes.first.run("", count, self.job.plan.ranks)
        for run in *self._references, self._fresh:
            if run.failure:
                raise Inconclusive("the job did not resume from a complete save", run)
        if self._problem(*self._references) or (self._kinds and not self._per_save):
            raise Inconclusive("its files do not show from which save the job has resumed")
        if self._kinds:
            self._is_seeded = not self._problem(self._fresh, self._references[0])

    def outcome(self, lane: Command, recording: Recording, state: CrashState) -> StartOutcome:
        assert self._fresh
        run = self._start(recording, lane, state)
        try:
            if run.failure:
                return StartOutcome(run, None, run.error or f"it {run.failure}")
            if recording.origin and self._is_at_its_end(run):
                return StartOutcome(run, MOST_SAVES)
            progress = self._saves_done(run) if self._kinds else self._probe(lane, recording, state)
            # A job that starts from nothing, and at random, ends otherwise each time.
            problem = self._problem(run, self._references[0])
            if problem and (progress or self._is_seeded):
                return StartOutcome(run, None, problem, ("its end",))
            return StartOutcome(run, progress)
        finally:
            remove_folder(run.folder)

    def _start(self, recording: Recording, lane: Command, state: CrashState) -> CommandRun:
        stop = self.stop_at(recording, state)
        return lane.run("", self.total, self.job.plan.ranks, stop, None, self.hang_limit)

    def _is_at_its_end(self, run: CommandRun) -> bool:
        """A fault may let the job run to its end, and it then has nothing more to write."""
        if any(not self.is_log(path) for path in run.written):
            return False
        kept = {x for x in self._references[0].written if os.path.lexists(run.folder / x)}
        return not self._problem(replace(run, written=kept), self._references[0])

    def _problem(self, run: CommandRun, reference: CommandRun) -> str:
        with self._one_at_a_time:
            outcome = self._straight.compare(run, reference)
        if outcome.changes:
            return f"it ends differently, in {some_names(outcome.changes)}"
        return "" if outcome.compared else "it ends without saving"

    @property
    def _per_save(self) -> Counter[tuple[str, str]]:
        first, second = map(self._files_made, self._references)
        return first - second

    def _files_made(self, run: CommandRun) -> Counter[tuple[str, str]]:
        making = (each for each in run.operations if each.kind in ("open", "update", "rename"))
        return Counter((each.kind, kind_of(each.path)) for each in making)

    def _saves_done(self, run: CommandRun) -> int:
        """Each kind of file has a vote, since a job may make some once more as it recovers."""
        first, own = self._files_made(self._references[0]), self._files_made(run)
        per_save = {k: v for k, v in self._per_save.items() if own[k]}  # A name may be random.
        votes = [1 + round((first[k] - own[k]) / v) for k, v in per_save.items()]
        return max(0, median_high(votes)) if votes else MOST_SAVES

    @property
    def _fewer_steps(self) -> int:
        return max(1, stopping_points(self.total, 2)[0] - 1)

    def _probe(self, lane: Command, recording: Recording, state: CrashState) -> int:
        """A job that saves only at its end is asked for fewer steps than any save has."""
        assert self._fresh
        stop = self.stop_at(recording, state)
        run = lane.run("", self._fewer_steps, self.job.plan.ranks, stop)
        with self._one_at_a_time:
            outcome = self._straight.compare(run, self._fresh)
        remove_folder(run.folder)
        is_fresh = bool(outcome.compared) and not shows_training(outcome.changes)
        return 0 if is_fresh else max(1, recording.progress_before(state.point))

    def _saves_in(self, recording: Recording) -> list[RecordedSave]:
        """The last is left out, since a job that resumes from it has nothing left to show."""
        operations, saves, begins = recording.operations, list[RecordedSave](), 0
        files = [x for x in self._files_in(operations) if not self.is_log(x.made.path)]
        while len(saves) < MOST_SAVES and (
            cut := first_cut([each.made for each in files], self.total, self._kinds)
        ):
            own = [each for each in files[: cut.at] if each.made.path in cut.kinds]
            ends, files = max(each.ends for each in own), files[cut.at :]
            while ends < files[0].begins and operations[ends].kind == "sync":
                ends += 1
            checkpoint = self._checkpoint_at(recording, ends, {each.made.path for each in own})
            saves.append(RecordedSave(range(begins, ends), len(saves) + 1, checkpoint, self.total))
            begins = ends
        return saves

    def _checkpoint_at(self, recording: Recording, point: int, files: set[str]) -> str:
        if not self.job.command.takes("{checkpoint}"):
            return ""
        self.stop_at(recording, CrashState(point)).copy_to(folder := self.archive.folder / "save")
        try:
            return self.job.stop("", folder, files).checkpoint
        finally:
            remove_folder(folder)

    def _files_in(self, operations: Sequence[RecordedOperation]) -> list[_WrittenFile]:
        """A file has the name of its first rename. A later one makes room for another save."""
        tree, files = FolderTree(self.archive), list[_WrittenFile]()
        latest, renamed = dict[int, int](), set[int]()  # By node, the place among the files.
        for at, operation in enumerate(operations):
            tree.apply(operation)
            node, change = operation.node, operation.changes[0]
            is_new = change.kind == "name" and not change.old
            is_anew = change.kind == "resize" and not change.size
            if (is_new or is_anew) and self.archive.nodes[node].form != "folder":
                latest[node] = len(files)
                files.append(_WrittenFile(MadeFile(operation.path, 0), at, at + 1))
            elif change.kind in ("write", "resize") and node in latest:
                made, begins, _ = files[latest[node]]
                files[latest[node]] = _WrittenFile(
                    made._replace(size=tree.sizes[node]), begins, at + 1
                )
            elif change.new and change.old:
                for path, own in tree.paths().items() if node not in renamed else ():
                    if own in latest and f"{path}/".startswith(f"{operation.path}/"):
                        made, begins, _ = files[latest[own]]
                        files[latest[own]] = _WrittenFile(made._replace(path=path), begins, at + 1)
                renamed.add(node)
        return files

    def _saves_like(self, like: Recording, recording: Recording) -> list[RecordedSave]:
        """With one rank held, the others may be saves ahead. So each rank's writes are counted."""
        saves, begins = [], 0
        for save in like.saves:
            due = Counter(x.rank for x in like.operations[: save.places.stop] if self._counts(x))
            for ends, operation in enumerate(recording.operations, 1):
                due -= Counter([operation.rank] if self._counts(operation) else [])
                if not due:
                    saves.append(
                        RecordedSave(
                            range(begins, ends), save.progress, save.checkpoint, save.count
                        )
                    )
                    begins = ends
                    break
        return saves

    def _counts(self, operation: RecordedOperation) -> bool:
        """Which rank makes a shared folder is chance."""
        is_creation = operation.kind == "name" and not operation.changes[0].old
        return not (is_creation or self.is_log(operation.path))
