"""What the two judges share: the one for a watched job, and the one that goes by its files."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple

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
from shardproof._resume.folders import kind_of, remove_folder
from shardproof._resume.job import ResumedJob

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
    def __init__(self, job: ResumedJob, resumed: Sequence[CommandRun]) -> None:
        """`resumed` are the runs in which the job was seen to resume from a complete save."""
        self.job = job
        self.total = job.plan.total  # The value of `{steps}`.
        self.needs_a_checkpoint = False  # Whether the command for resuming fails with none.
        self.read = {kind_of(path) for run in resumed for path in run.read}
        self._logs = {kind_of(path) for run in resumed for path in run.appended} - self.read
        # Ranks may wait for one that could not start, in each of many states.
        longest = max(run.seconds for run in resumed)
        self.hang_limit = job.plan.hang_limit or max(_LEAST_HANG_LIMIT, 5 * longest)
        self.archive = CrashArchive(job.command.scratch / "crashes")
        self.archive.folder.mkdir()

    @abstractmethod
    def record(self, lane: Command, fault: LiveFault, like: Recording | None) -> Recording:
        """Records a run from the start. With `like`, it needs no more saves than that has."""

    @abstractmethod
    def calibrate(self, lanes: Lanes, recording: Recording) -> list[RecordedSave]:
        """Resumes from complete saves, to learn what that looks like. Returns the saves to try."""

    @abstractmethod
    def outcome(self, lane: Command, recording: Recording, state: CrashState) -> StartOutcome: ...

    @abstractmethod
    def describe(self, progress: int) -> str: ...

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
        names = [x.checkpoint for x in recording.saves if x.places.start < state.point] or [""]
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

    @staticmethod
    def require_success(run: CommandRun) -> None:
        if run.failure:
            remove_folder(run.folder)
            raise Inconclusive(f"the command {run.failure} while its saves were recorded", run)
