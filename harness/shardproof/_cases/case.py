"""A case: one experiment as plain data."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictInt,
    StrictStr,
    model_validator,
)

from shardproof._files import Folded, Record, Word, fold_names
from shardproof._options import MAX_RANKS
from shardproof._state.dtypes import is_float

MAX_KEYS = 1_000_000
KEY_RANGES = {"int64": range(-(2**63), 2**63), "int32": range(-(2**31), 2**31)}

Key = StrictInt | Annotated[StrictStr, Field(max_length=1000)]
KeysByTable = dict[str, list[Key]]


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError(f"{text!r} has a control character")
    return text


def _inside_scratch(path: str) -> str:
    if path.startswith("/") or ":" in path or ".." in PurePosixPath(path).parts:
        raise ValueError(f"{path!r} must be a relative path that stays inside the case's folder")
    return path


Name = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_printable)]


class Table(Record):
    name: Name
    key_dtype: Annotated[Literal["int64", "int32", "string"], Folded] = "int64"
    dtype: Word = "float32"
    dim: StrictInt = Field(ge=1, le=4096)


class Model(Record):
    tables: list[Table] = Field(min_length=1, max_length=64)
    optimizer: Word
    options: Annotated[dict[str, StrictInt | Word], BeforeValidator(fold_names)] = {}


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
        """Whether the step gives the same bits at any rank count.

        One rank must feed it, or sums change their order. It may hold one key a table: vector and
        scalar instructions round differently, so a row's result depends on its place in a shard.
        """
        return self.feed == "first" and all(len(keys) <= 1 for keys in self.keys.values())


class Save(Record):
    do: Literal["save"] = "save"
    to: Annotated[Name, AfterValidator(_inside_scratch)] = "checkpoints/ckpt"


class Restore(Record):
    """Restore the latest save. Slots are built `before` it, or appear at the first step `after`."""

    do: Literal["restore"] = "restore"
    slots: Annotated[Literal["before", "after"], Folded] = "before"


def _fold_action(step: Any) -> Any:
    step = fold_names(step)
    if isinstance(step, dict) and isinstance(step.get("do"), str):
        step["do"] = step["do"].strip().lower()
    return step


Step = Start | Plant | Train | Save | Restore


class Case(Record):
    format: Literal[1] = 1
    system: Word
    suite: Word
    # Of an upgrade: where the first job runs, and where the others do.
    environments: tuple[Name, Name] | None = None
    model: Model
    steps: list[Annotated[Step, Field(discriminator="do"), BeforeValidator(_fold_action)]] = Field(
        min_length=1, max_length=1000
    )

    @property
    def rank_counts(self) -> list[int]:
        return [step.ranks for step in self.steps if isinstance(step, Start)]

    def keys(
        self, table: str, steps: tuple[type[Plant | Train], ...] = (Plant, Train)
    ) -> list[Key]:
        """The table's keys in steps of the given types, each once, in order of first use."""
        used = (step.keys.get(table, []) for step in self.steps if isinstance(step, steps))
        return list(dict.fromkeys(key for keys in used for key in keys))

    @property
    def key_count(self) -> int:
        return sum(len(self.keys(table.name)) for table in self.model.tables)

    def jobs(self) -> Iterator[tuple[int, list[Step]]]:
        """Each job's rank count and steps."""
        starts = [index for index, step in enumerate(self.steps) if isinstance(step, Start)]
        ends = [*starts[1:], len(self.steps)]
        for ranks, start, end in zip(self.rank_counts, starts, ends, strict=True):
            yield ranks, self.steps[start + 1 : end]

    def uninterrupted(self) -> "Case":
        """The same training in the first job alone, with no save and no restore."""
        work = [step for step in self.steps if isinstance(step, Plant | Train)]
        return self.model_copy(update={"steps": [self.steps[0], *work]})

    def summary(self) -> str:
        ranks = "→".join(map(str, self.rank_counts))
        tables, keys = len(self.model.tables), self.key_count
        return (
            f"{ranks} rank{'s' * (ranks != '1')}, {self.model.optimizer}, "
            f"{tables} table{'s' * (tables != 1)}, {keys} key{'s' * (keys != 1)}"
        )

    @model_validator(mode="after")
    def _is_an_experiment(self) -> "Case":
        _check_keys(self)
        _check_order(self)
        return self


def _check_keys(case: Case) -> None:
    names = [table.name for table in case.model.tables]
    if len(set(names)) < len(names):
        raise ValueError("two tables have the same name")
    batches = [step.keys for step in case.steps if isinstance(step, Plant | Train)]
    if unknown := {name for batch in batches for name in batch}.difference(names):
        raise ValueError(f"a step uses the table {min(unknown)!r}, which the model lacks")
    if sum(len(keys) for batch in batches for keys in batch.values()) > MAX_KEYS:
        raise ValueError(f"the steps hold more than {MAX_KEYS:,} keys")
    for table in case.model.tables:
        for key in case.keys(table.name):
            is_text = isinstance(key, str)
            if is_text != (table.key_dtype == "string") or not (
                is_text or key in KEY_RANGES[table.key_dtype]
            ):
                raise ValueError(f"key {key!r} of {table.name!r} does not fit {table.key_dtype}")
        if not is_float(table.dtype) and case.keys(table.name, (Train,)):
            raise ValueError(f"{table.name!r} has {table.dtype} rows, which can only be planted")
        if both := set(case.keys(table.name, (Plant,))) & set(case.keys(table.name, (Train,))):
            raise ValueError(f"key {both.pop()!r} of {table.name!r} is both planted and trained")


def _check_order(case: Case) -> None:
    """Refuse orders of steps in which a correct system would differ, or nothing is tested."""
    if not isinstance(case.steps[0], Start):
        raise ValueError('the first step must be "start"')
    if not any(isinstance(step, Save) for step in case.steps):
        raise ValueError("no step saves")
    for number, (_, steps) in enumerate(case.jobs()):
        restores = [index for index, step in enumerate(steps) if isinstance(step, Restore)]
        if restores != ([0] if number else []):
            raise ValueError('"restore" must come straight after each "start" but the first')
        if number < len(case.rank_counts) - 1 and not (steps and isinstance(steps[-1], Save)):
            raise ValueError('a job must end with "save" when another follows it')
        has_slots = False
        for step in steps:
            has_slots |= isinstance(step, Train) or step == Restore(slots="before")
            if isinstance(step, Save) and not has_slots:
                raise ValueError(
                    'a job must train, or restore with slots "before", to be able to save'
                )
