"""What is remembered while a case is played: of the whole case, and of its current job."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from shardproof._cases.case import Case
from shardproof._cases.steps import Key, Restore
from shardproof._cases.support import options_of
from shardproof._core.capabilities import Capabilities, Loader
from shardproof._core.errors import Undecided
from shardproof._play.checkpoint_tracker import CheckpointTracker
from shardproof._play.expected_checkpoints import ExpectedCheckpoint
from shardproof._play.history import Called, Failed, Play, PlayHistory
from shardproof._play.location import CheckpointFacts, Location
from shardproof._play.preconditions import require_preconditions
from shardproof._processes.job import Job, RankFailure
from shardproof._state.snapshot import Snapshot
from shardproof._state.state import RowKey


@dataclass
class PlayedCase:
    case: Case
    capabilities: Capabilities
    tracker: CheckpointTracker
    history: PlayHistory
    lists_first: bool  # Whether a job's state is also recorded just before it restores.
    step_number: int = 0
    trained_keys: defaultdict[str, set[Key]] = field(default_factory=lambda: defaultdict(set))
    whole_restores: range | None = None  # Those that came before any damage.
    rewound: bool = False  # A job has gone back to an older save.

    @property
    def moment(self) -> int:
        return self.history.moment

    @property
    def play(self) -> Play:
        """The events of this case so far."""
        return self.history.plays[-1]

    @property
    def model(self) -> dict[str, Any]:
        """As the adapter takes it."""
        return self.case.model.model_dump() | {"options": options_of(self.case, self.capabilities)}

    def loader_of(self, step: Restore) -> Loader | None:
        return self.capabilities.loaders[step.loader] if step.loader else None

    def so_far(self) -> Case:
        return self.case.model_copy(update={"steps": self.case.steps[: self.step_number]})


@dataclass
class PlayedJob:
    """Each call that is made through it goes into the history."""

    played: PlayedCase
    ranks: int
    job: Job = field(init=False)  # From when its processes have started.
    saves: int = 0
    restores: list[int] = field(default_factory=list)  # By their place among the play's.
    fallback: ExpectedCheckpoint | None = None  # It restores this first, after a refusal.
    restoring: ExpectedCheckpoint | None = None
    ancestors: list[ExpectedCheckpoint] = field(default_factory=list)
    steps: int = 0  # Of training, since the first job began.
    planted: dict[str, dict[RowKey, bytes]] = field(default_factory=dict)  # Not yet checked.
    due: list[Snapshot] = field(default_factory=list)  # After a restore, the states that would do.
    # None until the job saves or restores: before that, a failure is no checkpoint's fault.
    location: Location | None = None

    def call(self, method: str, **arguments: Any) -> list[Any]:
        return self.call_each(method, [arguments] * self.job.size)

    def call_each(self, method: str, arguments: Sequence[Mapping[str, Any]]) -> list[Any]:
        self.note(method, arguments)
        return self.job.call_each(method, arguments)

    def note(self, method: str, arguments: Sequence[Mapping[str, Any]]) -> Called:
        number = self.played.step_number
        call = Called(method, arguments, self.played.case.steps[number - 1], number)
        self.played.history.add(call)
        return call

    def snapshot(self) -> Snapshot:
        shards = [shard for each in self.call("export") for shard in each]
        snapshot = Snapshot.gather(shards, self.played.moment)
        if self.location is None and not self.played.tracker.expected_checkpoints.saves:
            require_preconditions(snapshot, self.played.so_far(), self.played.capabilities)
        return snapshot

    def locate(self, location: Location, past: CheckpointFacts) -> Location:
        history = {"past": past, "step_number": self.played.step_number}
        is_history = self.played.case.is_history
        self.location = location.model_copy(update=history) if is_history else location
        return self.location

    def begin(self, step: str) -> None:
        if self.location:
            self.location = self.location.at(step)


def failure_at(location: Location | None, failure: RankFailure) -> Failed:
    """`location` is None until the job saves or restores."""
    if location is None:
        raise Undecided(
            f"rank {failure.rank} failed before it saved or restored anything: "
            f"{failure.error}\n{failure.log}"
        )
    return Failed(failure.kind, location, rank=failure.rank, error=failure.error, log=failure.log)
