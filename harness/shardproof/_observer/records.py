"""What an observer tells the driver, and what the driver answers.

They talk through files, because a folder is all that several hosts are sure to share. Each rank
appends lines of JSON to NAME.says, and reads one letter for each question from NAME.hears.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

HEARTBEAT = "alive"  # The driver touches this file, beside the folder, every second.
BELL = "bell"  # A named pipe, which wakes the driver at once if it is on the same host.
SAYS, HEARS = ".says", ".hears"
CLASSES = "<classes>"  # The key of a value that names the classes of all the job's objects.
GPU_GENERATOR = "PyTorch's generator on the GPU"
GO, LOOK, SETTLE, STOP = "g", "l", "w", "s"


class SeenValue(NamedTuple):
    """Summarises what one rank holds of an array, a table or a plain value."""

    key: str  # It pairs the value with that of another run.
    name: str
    role: str
    summary: str  # It is the same just if the bits are.
    shown: str  # A few of its numbers.
    size: int = 0  # In bytes. A plain value has none.
    # Of an array that ranks share: its layout, its count of cells, and for each piece that this
    # rank holds, the start, the count of cells and the digest.
    share: tuple[str, int, Sequence[tuple[Sequence[int], int, int]]] | None = None
    rows: Sequence[str] = ()  # Of a table: the files that have each key and its row's digest.
    is_split: bool = False  # Whether other ranks hold other keys of the table.
    is_local: bool = False  # Whether ranks may each keep their own, of which one is saved.
    is_scratch: bool = False  # Whether it may differ for no reason, as a cache does.

    @property
    def is_keyed(self) -> bool:
        """Tells whether it is a hash table, and no array."""
        return " rows of " in self.summary


class Holder(NamedTuple):
    """An object of the job that has state, such as a model, an optimizer or a generator."""

    name: str  # As the job's own code would spell it.
    kind: str  # Its class, with the module.
    # "trained" is the model that trains, and "variables" are the script's plain numbers. The others
    # are "model", "optimizer", "scheduler", "scaler", "random" and "other".
    purpose: str
    values: list[SeenValue]

    @classmethod
    def read(cls, fields: Sequence[Any]) -> Holder:
        name, kind, purpose, values = fields
        return cls(name, kind, purpose, [SeenValue(*each) for each in values])


class Batch(NamedTuple):
    digests: list[int]  # One for each of its arrays.
    shown: list[str]  # The first numbers of each.
    samples: list[int]  # The digests of its first samples.


class Step(NamedTuple):
    """What a rank had as it entered a step that it then took, or as it exited."""

    number: int  # Counted from 1 in each run.
    holders: list[Holder] | None  # None if the rank was not told to look.
    batch: Batch | None
    is_late: bool  # Whether the forward pass had already run.

    @classmethod
    def read(cls, fields: Sequence[Any]) -> Step:
        number, holders, batch, *others = fields
        holders = None if holders is None else [Holder.read(each) for each in holders]
        return cls(number, holders, batch and Batch(*batch), *others)


class Arrival(NamedTuple):
    """A rank is about to enter a step, and waits for an answer."""

    step: int
    rank: int
    size: int
    process: int
    open_files: list[str] | None  # Those that it is writing. It lists them when told to settle.
