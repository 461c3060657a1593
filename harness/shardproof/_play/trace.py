"""A trace records what was seen while a case was played."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from shardproof._cases.steps import Step
from shardproof._check.difference import Difference, Location
from shardproof._check.rows_in_files import DamagedBytes, DamagedSave
from shardproof._core.capabilities import FileLayout
from shardproof._play.interrupt import Strike
from shardproof._state.snapshot import Snapshot
from shardproof._state.state import Contents, Part, RowKey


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
    inherits_from: list[int]  # The restores that led to it, by their place in the trace.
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
class Refused:
    """A restore that raised an error after a fault, as it may."""

    difference: Difference
    displaced: bool  # The checkpoint was whole, but the interrupted save was to prune it.
    strikes: int = 0  # How many saves had been interrupted by then.


@dataclass
class Trace:
    steps: Sequence[Step] = ()  # As they were played, which may be more than the case has.
    saves: list[Saved] = field(default_factory=list)
    restores: list[Restored] = field(default_factory=list)
    unrestored: Restored | None = None  # Of a self-check: the job just before it restored.
    refusals: list[Refused] = field(default_factory=list)
    digested: int = 0  # Rows that were compared by their digests.
    ended_because: str | None = None  # Why a job could not go on after a fault, with no failure.
    pruned: int = 0
    pruned_after_fault: int = 0  # The system may have lost track of these, so files may remain.
    superseded: int = 0  # Restores that were left out, since their checkpoint should be gone.
    indexes: list[int] = field(default_factory=list)  # How many weights each listed.
    altered: list[Difference] = field(default_factory=list)  # Planted rows, before any save.
    leaks: list[Difference] = field(default_factory=list)
    index_errors: list[Difference] = field(default_factory=list)
    strikes: dict[int, Strike] = field(default_factory=dict)  # By the number of the save's step.
    fallbacks: int = (
        0  # Restores of an earlier save, after a refusal. The case has no step for them.
    )
    final: Snapshot | None = None  # None if a rank failed.
    failures: list[Difference] = field(default_factory=list)
