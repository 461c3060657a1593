"""What the two judges share: the one for a watched job, and the one that goes by its files."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from shardproof._core.scratch import remove_folder
from shardproof._resume.command import Command, CommandRun, Stop
from shardproof._resume.crashes.archive import CrashArchive
from shardproof._resume.crashes.faults import LiveFault
from shardproof._resume.crashes.lanes import Lanes
from shardproof._resume.crashes.recorder import FolderRecorder
from shardproof._resume.crashes.recording import (
    EveryStep,
    RecordedSave,
    Recording,
    RecordingFollower,
)
from shardproof._resume.crashes.states import CrashState, tree_of
from shardproof._resume.crashes.tree import RecordedOperation
from shardproof._resume.folders import kind_of
from shardproof._resume.job import ResumedJob
from shardproof._resume.watching.timeline import Timeline

MOST_SAVES = 8  # A job that has pruned nothing by then is taken to keep all its saves.
_LEAST_HANG_LIMIT = 15
StateVerdict = Literal["new", "old", "cannot-start", "older", "nothing", "mixed"]
SOUND = ("new", "old")


class Inconclusive(Exception):
    """The job did not do what the check needs. A shortcut may be to blame."""

    def __init__(self, reason: str, run: CommandRun | None = None) -> None:
        super().__init__(reason)
        self.run = run


class StartOutcome(NamedTuple):
    """Says what came of starting the job on a folder."""

    run: CommandRun
    progress: int | None = None  # That of the state that it resumed with, if it ever had that.
    problem: str = ""  # Otherwise, why it did not start or what is wrong with its state.
    wrong_parts: tuple[str, ...] = ()  # If it did start.
    is_finished: bool = False  # Whether no step was left, so that nothing can be said.


class Judge(ABC):
    def __init__(
        self, job: ResumedJob, resumed: Sequence[CommandRun], logs: Collection[str]
    ) -> None:
        """`resumed` are the runs in which the job was seen to resume from a complete save."""
        self.job = job
        self.total = job.plan.total  # The value of `{steps}`.
        self.needs_a_checkpoint = False  # Whether the command for resuming fails with none.
        self.read = {kind_of(path) for run in resumed for path in run.read}
        self._logs = set(map(kind_of, logs)) - self.read
        # Ranks may wait for one that could not start, in each of many states.
        longest = max(run.seconds for run in resumed)
        self.hang_limit = job.plan.hang_limit or max(_LEAST_HANG_LIMIT, 5 * longest)
        self.archive = CrashArchive(job.command.scratch / "crashes")
        self.archive.folder.mkdir()

    @abstractmethod
    def record(self, lane: Command, fault: LiveFault, like: Recording | None) -> Recording:
        """Records a run from the start. With `like`, it needs no more saves than that has."""

    @abstractmethod
    def calibrate(self, lanes: Lanes, recording: Recording) -> None:
        """Resumes from complete saves of the first recording, to learn what that looks like."""

    @abstractmethod
    def outcome(self, lane: Command, recording: Recording, state: CrashState) -> StartOutcome: ...

    def pacer(self, lane: Command, progress: int) -> EveryStep | None:
        return None

    def may_read(self, path: str) -> bool:
        return kind_of(path) in self.read

    def is_log(self, path: str) -> bool:
        return kind_of(path) in self._logs

    def verdict(self, outcome: StartOutcome, least: int, old: int) -> StateVerdict:
        """Takes the progress of the last complete save, and of the one before that under way."""
        if outcome.wrong_parts:
            return "mixed"
        if outcome.progress is None:
            return "old" if self.needs_a_checkpoint and not least else "cannot-start"
        if outcome.progress < least:
            return "older" if outcome.progress else "nothing"
        return "new" if outcome.progress > old else "old"

    def follower(
        self,
        lane: Command,
        fault: LiveFault,
        progress: int = 0,
        earlier: Sequence[RecordedOperation] = (),
    ) -> RecordingFollower:
        recorder = FolderRecorder(self.archive, lane.folder, earlier)
        return RecordingFollower(recorder, fault, self.pacer(lane, progress), self.is_log)

    def stop_at(self, recording: Recording, state: CrashState) -> Stop:
        """`{checkpoint}` is the newest that has its name, as a restart script would find."""
        tree = tree_of(self.archive, recording.operations, state)
        paths = tree.paths()
        names = [x.checkpoint for x in recording.saves if x.places.start < state.point]
        names = names or [recording.saves[0].checkpoint]
        # TensorFlow names a checkpoint by the prefix of its files, and writes the index last.
        name = next((x for x in reversed(names) if {x, f"{x}.index"} & paths.keys()), names[-1])
        return Stop("a crash state", self.archive.folder, paths.keys(), name, tree.build)

    def checkpoint_in(self, folder_of_run: Command | CommandRun, files: set[str]) -> str:
        return self.job.stop("", folder_of_run.folder, files).checkpoint

    @staticmethod
    def saves_to_try(recording: Recording) -> list[RecordedSave]:
        """Returns the first, the second, and the first that prunes."""
        pruning = [each for each in recording.saves if recording.prunes(each)][:1]
        return [x for at, x in enumerate(recording.saves) if at < 2 or x in pruning]

    def record_run(
        self,
        lane: Command,
        follower: RecordingFollower,
        count: int,
        earlier: Recording | None = None,
    ) -> Recording:
        """A job may fail when a rank is held. What it has written by then still counts."""
        stop = self.stop_at(earlier, CrashState(len(earlier.operations))) if earlier else None
        start = f"on to a count of {count}" if earlier else "from the start"
        purpose = f"{start}, to record its saves{follower.fault.order}"
        run = lane.run(purpose, count, self.job.plan.ranks, stop, follower)
        try:
            if run.failure and follower.fault.kind == "none":
                raise Inconclusive(f"the command {run.failure} while its saves were recorded", run)
            recording = follower.recording(run)
            recording.last_checkpoint = self.checkpoint_in(run, run.written - run.appended)
            return recording
        finally:
            remove_folder(run.folder)

    def record_ends(self, lane: Command, fault: LiveFault, counts: Sequence[int]) -> Recording:
        """A job that saves only at its end is run several times, each from the save before."""
        whole: Recording | None = None
        for number, count in enumerate(counts, 1):
            progress, earlier = (whole.saves[-1].progress, whole.operations) if whole else (0, [])
            follower = self.follower(lane, fault, progress, earlier)
            if follower.pacer:
                follower.pacer.is_over = lambda _: False
            part = self.record_run(lane, follower, count, whole)
            if whole:
                part.saves, part.points = whole.saves, whole.points + part.points
                part.timeline = Timeline(whole.timeline.moments | part.timeline.moments)
            if part.run.failure:
                return part
            places, progress = range(len(earlier), len(part.operations)), part.timeline.last
            part.saves.append(RecordedSave(places, progress or number, part.last_checkpoint, count))
            whole = part
        assert whole
        return whole
