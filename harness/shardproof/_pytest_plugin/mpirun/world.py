"""Defines what the `world` fixture gives a test."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from shardproof._pytest_plugin.mpirun.files import write_whole
from shardproof._pytest_plugin.mpirun.ranks import OuterRanks

T = TypeVar("T")

UNSET: Any = object()


class Abandoned(BaseException):
    """Another rank ended the example while this one waited for it. No test should catch this."""


@dataclass
class Example:
    """Stands for one call of a test's body."""

    folder: Path
    gathered_in: Path
    phase: str | None
    expected: Any = UNSET
    has_read_expected: bool = False
    gathers: int = 0


class World:
    """Stands for the ranks of the `mpirun` job that runs this test.

    Without `mpirun` there is one.
    """

    def __init__(self, ranks: OuterRanks) -> None:
        self._ranks = ranks
        self.example: Example | None = None

    @property
    def rank(self) -> int:
        """This is the rank of this process, counted from 0."""
        return self._ranks.rank

    @property
    def size(self) -> int:
        """This is the number of ranks."""
        return self._ranks.size

    @property
    def folder(self) -> Path:
        """All ranks share this folder. It is new for each example.

        In the restore phase, it is the folder that the same example had in the save phase.
        """
        return self._current.folder

    @property
    def saves(self) -> bool:
        """Says whether the test should save. It is false in the restore phase."""
        return self._current.phase != "restore"

    @property
    def restores(self) -> bool:
        """Says whether the test should restore. It is false in the save phase."""
        return self._current.phase != "save"

    @property
    def expected(self) -> Any:
        """This is what the restore must give. Set it after saving, and read it after restoring.

        Rank 0's value is what passes from the save phase to the restore phase. It may consist of
        snapshots, NumPy arrays, numbers, strings, bytes, lists, tuples, sets and dictionaries.
        """
        if self._current.expected is UNSET:
            raise AttributeError("world.expected is read before it is set")
        self._current.has_read_expected = True
        return self._current.expected

    @expected.setter
    def expected(self, value: Any) -> None:
        if not self.saves:
            raise AttributeError("set world.expected only `if world.saves`")
        self._current.expected = value

    def gather(self, value: T) -> list[T]:
        """Returns every rank's value, in the order of the ranks. Every rank must call it."""
        example = self._current
        example.gathers += 1
        paths = [example.gathered_in / f"{example.gathers}-{rank}" for rank in range(self.size)]
        write_whole(paths[self.rank], pickle.dumps(value))
        for rank, path in enumerate(paths):
            self._ranks.wait_for_stage_end(rank, or_file=path)
            if not path.exists():
                raise Abandoned(f"rank {rank} ended the example without this gather or barrier")
        return [pickle.loads(path.read_bytes()) for path in paths]

    def barrier(self) -> None:
        """Waits until every rank has called it."""
        self.gather(None)

    def __repr__(self) -> str:
        return f"<a world of {self.size} rank(s)>"

    @property
    def _current(self) -> Example:
        if self.example is None:
            raise RuntimeError(
                "only the body of a test with the marker shardproof_mpi can use this part of world"
            )
        return self.example
