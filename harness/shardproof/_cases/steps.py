"""Defines the steps that a case is made of."""

import reprlib
from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, StrictStr

from shardproof._core.json_files import DictOf, Folded, ListOf, Record, Word
from shardproof._core.options import MAX_FILLED_ROWS, MAX_RANKS

MAX_KEY_CHARACTERS = 1000

Key = int | str


def _is_key(value: object) -> object:
    if isinstance(value, bool) or not isinstance(value, Key):
        raise ValueError(f"a key is a whole number or a string, not {reprlib.repr(value)}")
    if isinstance(value, str) and len(value) > MAX_KEY_CHARACTERS:
        raise ValueError(
            f"a key has {len(value):,} characters, past the limit of {MAX_KEY_CHARACTERS}"
        )
    return value


KeysByTable = DictOf[str, ListOf[Annotated[StrictInt | StrictStr, BeforeValidator(_is_key)]]]

Fault = Literal["kill", "disk-full", "hold"]
Harm = Literal[
    "remove-shard", "flip", "remove", "empty", "truncate", "duplicate", "swap", "substitute"
]
"""The type of `Damage.how`. [Suites](suites.md#damage) describes each value."""


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError(f"{text!r} has a control character")
    return text


def _inside_scratch(path: str) -> str:
    if path.startswith("/") or ":" in path or ".." in PurePosixPath(path).parts:
        raise ValueError(f"{path!r} must be a relative path that stays inside the case's folder")
    return path


Name = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_printable)]
InnerPath = Annotated[Name, AfterValidator(_inside_scratch)]


class Start(Record):
    """End the current job, if any, and start a fresh one."""

    do: Literal["start"] = "start"
    ranks: StrictInt = Field(ge=1, le=MAX_RANKS)


class Plant(Record):
    """Store rows of awkward bit patterns, under keys that training leaves alone."""

    do: Literal["plant"] = "plant"
    keys: KeysByTable


class Train(Record):
    """Take one step. The ranks `split` the keys, `all` feed every key, or only the `first` does."""

    do: Literal["train"] = "train"
    keys: KeysByTable
    feed: Annotated[Literal["first", "split", "all"], Folded] = "first"

    @property
    def is_probe(self) -> bool:
        """Says whether the step gives the same bits at any rank count.

        One rank must feed it, or sums change their order. It may hold one key a table: vector and
        scalar instructions round differently, so a row's result depends on its place in a shard.
        """
        return self.feed == "first" and all(len(keys) <= 1 for keys in self.keys.values())


class Fill(Record):
    """Have the ranks make so many rows, under hashed keys, and train each of them once."""

    do: Literal["fill"] = "fill"
    rows: StrictInt = Field(ge=1, le=MAX_FILLED_ROWS)


class Remove(Record):
    """Take rows out of their tables."""

    do: Literal["remove"] = "remove"
    keys: KeysByTable


class Interruption(Record):
    """This fault strikes one rank as it is about to do its file operation number `point`."""

    fault: Annotated[Fault, Folded]
    rank: StrictInt = Field(default=0, ge=0)
    point: StrictInt = Field(ge=1)
    # The point at which the other ranks stand. Without it, they go as far as they can.
    others: StrictInt | None = Field(default=None, ge=1)


class Save(Record):
    """Save under the prefix `to`. A later restore can name the save by its `label`."""

    do: Literal["save"] = "save"
    to: InnerPath = "checkpoints/ckpt"
    label: Name | None = None
    save_path: Word | None = None  # In place of the model's.
    keep: StrictInt | None = Field(default=None, ge=1)  # For a save path that prunes.
    interrupt: Interruption | None = None
    while_training: bool | None = None  # Whether a step on the keys trained so far overlaps it.

    @property
    def folder(self) -> PurePosixPath:
        return PurePosixPath(self.to).parent


class Restore(Record):
    """Restore the save with the label `of`, or else the latest.

    Slots are built `before` it, or appear at the first step `after`. With a `loader` of the
    system's, a fresh job loads the save in that way and then ends. A warm start takes `tables`.
    """

    do: Literal["restore"] = "restore"
    slots: Annotated[Literal["before", "after"], Folded] = "before"
    of: Name | None = None
    loader: Word | None = None
    tables: tuple[Name, ...] | None = Field(default=None, min_length=1, max_length=64)


class Move(Record):
    """Move or copy a folder of checkpoints. Later restores read them from the new place."""

    do: Literal["move", "copy"] = "move"
    folder: InnerPath
    to: InnerPath

    def shift(self, path: PurePosixPath) -> PurePosixPath | None:
        """Says where `path` ends up, if it lies in the folder."""
        inside = path.is_relative_to(self.folder)
        return self.to / path.relative_to(self.folder) if inside else None


class Damage(Record):
    """Undo any earlier damage, and harm one file of the latest save. The numbers wrap around."""

    do: Literal["damage"] = "damage"
    how: Annotated[Harm, Folded]
    file: Word | None = None  # Its kind, if the save wrote any of that kind.
    number: StrictInt = Field(default=0, ge=0)  # Which of those files, in order of name.
    at: float = Field(default=0.5, ge=0, lt=1)  # Where to flip or cut, as a share of its size.
    other: StrictInt = Field(default=0, ge=0)  # Which file to swap with, or name to copy to.


Step = Start | Plant | Train | Fill | Remove | Save | Restore | Move | Damage


def fault_of(step: Step) -> str | None:
    """Names the fault that the step brings about, in words."""
    if isinstance(step, Damage):
        return step.how
    if isinstance(step, Save) and (plan := step.interrupt):
        return f"{plan.fault} of rank {plan.rank} at point {plan.point}"
    return None
