"""A history is the one log of what was done and seen while a case was examined.

It holds no verdict. The checker works out what is wrong from it, and the standalone scripts repeat
its calls. An event's place in it is called its moment. A check may play the case more than once,
such as without its saves, so a history has one or more plays.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple, TypeVar

from shardproof._cases.case import Case, Spelling
from shardproof._cases.steps import Interruption, Move, Step
from shardproof._core.capabilities import FileLayout, Server
from shardproof._play.location import Location
from shardproof._processes.job import Arc
from shardproof._rank.adapter import Index
from shardproof._state.snapshot import Snapshot
from shardproof._state.state import Contents, Part, RowKey

# These events say what was done.


@dataclass
class Began:
    """A case is played in a new folder."""

    case: Case  # As it is played, which may be with more steps than it was given.

    @property
    def spelling(self) -> Spelling | None:
        return self.case.spelling


@dataclass
class Started:
    processes: int
    upgraded: bool  # It runs in the second of two environments.
    logs: list[str] = field(default_factory=list)


@dataclass
class Served:
    """A server is started, or started again."""

    server: Server
    empty: bool


@dataclass
class Called:
    method: str
    arguments: Sequence[Mapping[str, Any]]  # For each process.
    step: Step | None
    step_number: int
    latest_in: str | None = None  # Of a restore: the folder whose latest the system is asked for.
    may_refuse: bool = False
    displaced: bool = False  # It may refuse only if the save that was to prune it does not.
    refused: bool = False


@dataclass(frozen=True)
class Strike:
    plan: Interruption
    operation: str | None  # What the rank was about to do. None if it never came to the point.
    acknowledged: bool  # Whether the chief's save returned without an error.
    is_finished: bool  # Whether every rank's did. If not, ending the job cut it short after all.


@dataclass
class Interrupted:
    """A save, of which so many file operations were let through, rank by rank."""

    step_number: int
    arguments: Mapping[str, Any]
    turns: list[tuple[int, bool]] = field(default_factory=list)  # A rank; is its disk full?
    acknowledged: bool = False
    strike: Strike | None = None  # It is None if a rank failed before that was known.
    operations: list[str] = field(default_factory=list)  # What was done in each turn.
    # The files that it made or changed, with their sizes, and those that it removed, with None.
    left: Mapping[PurePosixPath, int | None] = field(default_factory=dict)


@dataclass
class Listed:
    sizes: Mapping[PurePosixPath, int]
    written: Sequence[PurePosixPath] = ()  # By the save just made, if it may be damaged.


@dataclass(frozen=True)
class Rewrite:
    """What becomes of one file. With no source of either kind, it is removed."""

    path: PurePosixPath
    source: PurePosixPath | None = None  # A file of the same save.
    older: int | None = None  # Which file of the save before.
    size: int | None = None  # Where it is cut.
    bit: int | None = None  # Which is flipped.


@dataclass
class Harmed:
    rewrites: list[Rewrite]
    checksum: int = 0  # Of what the files held before.


@dataclass
class Detour:
    """The jobs leave the course that the case has set."""

    # - "superseded": a restore is left out, since its checkpoint should be gone.
    # - "fallback": after a refusal, a job restores an earlier save. The case has no step for that.
    # - "ended": a job cannot go on after a fault, for the `reason` given, and with no failure.
    kind: Literal["superseded", "fallback", "ended"]
    reason: str = ""


# These say what was seen.


class DamagedBytes(NamedTuple):
    """The contents of the files that a case harmed."""

    before: bytes
    after: bytes
    narrow_tables: frozenset[str]  # Those with 32-bit keys.
    layout: FileLayout = FileLayout()

    def is_unchanged_by(self, harm: str) -> bool:
        """A file was replaced by an equal one, so the damage can account for nothing.

        A swap with an empty file leaves the same bytes too, but in the wrong file.
        """
        return harm != "swap" and bool(self.before) and self.before == self.after


class DamagedSave(NamedTuple):
    """A save with the harm that a case did to it."""

    state: Snapshot
    how: str
    file: str  # The kind of file that was harmed,
    other_file: str | None  # and of the one that it was swapped with, if that differs.
    contents: DamagedBytes
    shards: list[bytes]  # For each harmed file, all the files of its shard as they were written.


@dataclass
class Saved:
    """One save of a case that was played."""

    setting: Location
    before: Snapshot
    """The job's state just before it saved."""
    after: Snapshot
    """The job's state just after it saved."""


@dataclass
class Restored:
    """One restore of a case that was played."""

    setting: Location
    saved: Snapshot
    """The state that was saved in the checkpoint."""
    actual: Snapshot
    """The job's state just after it restored."""
    or_else: list[Snapshot]  # After a fault, older states that would do as well.
    inherits_from: list[int]  # The restores that led to it, by their place among the play's.
    other_states: list[Snapshot]  # Of every other save, and of a live job before it restored.
    before: Snapshot | None = None  # What the job held just before, if that was listed.
    undamaged: Sequence[int] = ()  # After damage, the same restores from the whole files.
    damaged: DamagedBytes | None = None
    old_damage: DamagedSave | None = None  # An earlier save, whose harmed files are still there.
    written: Sequence[bytes] = ()  # Of an interrupted save, the files of each shard.
    saved_in_full: Snapshot | None = None  # If a loader is to bring back only a part of it.
    # Of a warm start: the state that it must leave alone, before it and after it.
    untouched: tuple[Snapshot, Snapshot] | None = None
    lookups: dict[Part, tuple[int, Contents]] = field(default_factory=dict)  # With their moments.
    layout: FileLayout = field(default_factory=FileLayout)  # Of the files that it read.

    def keys_to_look_up(self) -> Iterator[tuple[Part, list[RowKey]]]:
        """Yields, for each table, the keys that were saved and are there."""
        for part, contents in self.actual.parts.items():
            expected = self.saved.parts[part].copies if part.role == "table" else {}
            if keys := [key for key in contents.copies if key in expected]:
                yield part, keys


@dataclass
class Unrestored:
    """In a self-check, a job is listed just before it restores."""

    setting: Location
    saved: Snapshot
    held: Snapshot


@dataclass
class Planted:
    """These bytes were put into a table, and this is what the job listed before its first save."""

    table: str
    dtype: str
    rows: dict[RowKey, bytes]
    listed: Snapshot


@dataclass
class Indexed:
    setting: Location
    moment: int
    index: Index


@dataclass
class Pruned:
    """A save was to delete so many earlier ones."""

    count: int
    after_a_fault: int  # The system may have lost track of these others, so files may remain.


@dataclass
class LeftOver:
    """These files remain of a checkpoint that was to be pruned."""

    setting: Location
    moment: int
    checkpoint: PurePosixPath
    files: list[PurePosixPath]


@dataclass
class Failed:
    """A call did not return, or the system found no latest checkpoint."""

    kind: Literal["crash", "hang", "no-latest"]
    setting: Location
    moment: int = 0
    rank: int | None = None
    error: str | None = None
    log: str | None = None
    due: tuple[tuple[int, ...], ...] = ()  # The moments of the states that the job should hold.


@dataclass
class Refused:
    """A restore raised an error after a fault, as it may."""

    failure: Failed
    displaced: bool  # The checkpoint was whole, but the interrupted save was to prune it.
    strikes: int = 0  # How many saves had been interrupted by then.


@dataclass
class Sampled:
    """The ranks held so many rows, and the snapshots keep only some of them."""

    rows: int


@dataclass
class Ended:
    state: Snapshot


@dataclass
class SetAside:
    """Stands for an event that is no longer in memory, so that the others keep their moments."""


Action = Began | Served | Started | Called | Interrupted | Listed | Harmed | Move | Detour
_OfStates = Saved | Restored | Unrestored | Planted | Sampled | Ended
Event = Action | _OfStates | Indexed | Pruned | LeftOver | Failed | Refused | SetAside
E = TypeVar("E")


@dataclass
class Play:
    """The events of one playing of a case, from `Began` on."""

    events: Sequence[Event]

    def of(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def case(self) -> Case:
        return self.of(Began)[0].case

    @property
    def saves(self) -> list[Saved]:
        return self.of(Saved)

    @property
    def restores(self) -> list[Restored]:
        return self.of(Restored)

    @property
    def failures(self) -> list[Failed]:
        return self.of(Failed)

    @property
    def strikes(self) -> dict[int, Strike]:
        """The faults that struck saves, by the number of the save's step."""
        return {each.step_number: each.strike for each in self.of(Interrupted) if each.strike}

    @property
    def final(self) -> Snapshot | None:
        """The state at the end. There is none if a rank failed."""
        return None if self.failures else next((each.state for each in self.of(Ended)), None)

    def detours(self, kind: str) -> list[Detour]:
        return [each for each in self.of(Detour) if each.kind == kind]


@dataclass
class PlayHistory:
    events: list[Event] = field(default_factory=list)
    arcs: set[Arc] = field(default_factory=set)  # No verdict needs them, so they are not stored.

    def add(self, event: Event) -> None:
        self.events.append(event)

    @property
    def moment(self) -> int:
        return len(self.events) - 1

    @property
    def plays(self) -> list[Play]:
        starts = [at for at, event in enumerate(self.events) if isinstance(event, Began)]
        return [Play(self.events[start:stop]) for start, stop in pairwise([*starts, None])]
