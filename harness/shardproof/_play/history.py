"""What was done while a case was examined, in order. An event's place in it is its moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from shardproof._cases.case import Spelling
from shardproof._cases.steps import Move, Step
from shardproof._core.capabilities import Server


@dataclass
class Began:
    """A case is played in a new folder."""

    spelling: Spelling | None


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


@dataclass
class Interrupted:
    """A save, of which so many file operations were let through, rank by rank."""

    arguments: Mapping[str, Any]
    turns: list[tuple[int, bool]] = field(default_factory=list)  # A rank; is its disk full?
    acknowledged: bool = False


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


Event = Began | Served | Started | Called | Interrupted | Listed | Harmed | Move
Journal = list[Event]
