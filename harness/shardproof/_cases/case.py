"""A case is one experiment, as plain data."""

import hashlib
import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictInt, model_validator

from shardproof._cases.order import check_order, is_a_line
from shardproof._cases.steps import (
    Damage,
    Fill,
    Key,
    Name,
    Plant,
    Remove,
    Restore,
    Start,
    Step,
    Train,
    fault_of,
)
from shardproof._core.json_files import DictOf, Folded, ListOf, Record, Word, fold_names
from shardproof._state.dtypes import is_float

MAX_KEYS = 1_000_000
PLAIN_NAMES = tuple("abcdefgh")  # Shrinking gives these to tables whose names do not matter.
KEY_RANGES = {"int64": range(-(2**63), 2**63), "int32": range(-(2**31), 2**31)}

Spelling = Literal["dotted", "absolute", "link"]


class Table(Record):
    """Describes an embedding table.

    Give `rows` only for a system whose tables have a fixed size.
    """

    name: Name
    key_dtype: Annotated[Literal["int64", "int32", "string"], Folded] = "int64"
    dtype: Word = "float32"
    dim: StrictInt = Field(ge=1, le=4096)
    rows: StrictInt | None = Field(default=None, ge=1, le=MAX_KEYS)  # If its size is fixed.


class Model(Record):
    """Holds tables, an optimizer and options.

    `shardproof systems` lists what each system offers.
    """

    tables: ListOf[Table] = Field(min_length=1, max_length=64)
    optimizer: Word
    options: Annotated[DictOf[str, StrictInt | Word], BeforeValidator(fold_names)] = {}


class Age(Record):
    """Says how many steps and saves the first job counts as done when it starts."""

    steps: StrictInt = Field(default=0, ge=0, lt=2**63)
    saves: StrictInt = Field(default=0, ge=0, lt=2**63)


def _fold_action(step: Any) -> Any:
    step = fold_names(step)
    if isinstance(step, dict) and isinstance(step.get("do"), str):
        step["do"] = step["do"].strip().lower()
    return step


class Case(Record):
    """Describes one experiment: a model, and the steps that its jobs take.

    `Plan.case` makes one.
    """

    format: Literal[1] = 1
    system: Word
    suite: Word
    # Of an upgrade: where the first job runs, and where the others do.
    environments: tuple[Name, Name] | None = None
    # How the system is told its paths, if not as they are written.
    spelling: Annotated[Spelling | None, Folded] = None
    # It stays a history even after shrinking has left only the steps of an ordinary case.
    history: bool | None = None
    age: Age | None = None
    model: Model
    steps: ListOf[Annotated[Step, Field(discriminator="do"), BeforeValidator(_fold_action)]] = (
        Field(min_length=1, max_length=1000)
    )

    @property
    def is_history(self) -> bool:
        """In a history, jobs save, restore and stop in any order, and saves have a past."""
        return bool(self.history) or not is_a_line(self.steps)

    @property
    def has_damage(self) -> bool:
        return any(isinstance(step, Damage) for step in self.steps)

    @property
    def is_filled_by_ranks(self) -> bool:
        return any(isinstance(step, Fill) for step in self.steps)

    @property
    def rank_counts(self) -> list[int]:
        """Lists the number of ranks in each job."""
        return [step.ranks for step in self.steps if isinstance(step, Start)]

    def table(self, name: str) -> Table:
        return next(table for table in self.model.tables if table.name == name)

    def keys(
        self, table: str, steps: tuple[type[Plant | Train | Remove], ...] = (Plant, Train)
    ) -> list[Key]:
        """Lists the table's keys in steps of the given types, each once, in order of first use."""
        used = (step.keys.get(table, []) for step in self.steps if isinstance(step, steps))
        return list(dict.fromkeys(key for keys in used for key in keys))

    @property
    def key_count(self) -> int:
        filled = sum(step.rows for step in self.steps if isinstance(step, Fill))
        return filled + sum(len(self.keys(table.name)) for table in self.model.tables)

    @property
    def size(self) -> int:
        """Of several cases that show one finding, the report has the smallest by this measure."""
        return self.key_count + 5 * len(self.steps)

    def jobs(self) -> Iterator[tuple[int, list[Step]]]:
        """Gives each job's rank count and steps."""
        starts = [index for index, step in enumerate(self.steps) if isinstance(step, Start)]
        ends = [*starts[1:], len(self.steps)]
        for ranks, start, end in zip(self.rank_counts, starts, ends, strict=True):
            yield ranks, self.steps[start + 1 : end]

    def uninterrupted(self) -> "Case":
        """Returns the same training in the first job alone, with no save and no restore."""
        work = [step for step in self.steps if isinstance(step, Plant | Train)]
        return self.model_copy(update={"steps": [self.steps[0], *work]})

    def digest(self) -> str:
        fields = self.model_dump(mode="json", exclude_defaults=True, exclude={"history"})
        text = json.dumps(fields, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def summary(self) -> str:
        """Gives the rank counts, the optimizer and the numbers of tables and keys in one line."""
        counts = self.rank_counts[:2] if self.has_damage else self.rank_counts
        ranks = "→".join(map(str, counts))
        tables, keys = len(self.model.tables), self.key_count
        faults = [fault for fault in map(fault_of, self.steps) if fault]
        many = f"{len(faults)} {'harms' if self.has_damage else 'faults'}"
        fault = f", {many}" if faults[1:] else f", {faults[0]}" if faults else ""
        parts = [
            "1 rank" if ranks == "1" else f"{ranks} ranks",
            self.model.optimizer,
            "1 table" if tables == 1 else f"{tables} tables",
            "1 key" if keys == 1 else f"{keys} keys",
        ]
        return ", ".join(parts) + fault

    def __repr__(self) -> str:
        """Hypothesis prints a failing example, and all the keys may take hundreds of kilobytes."""
        return f"<a case with {self.summary()}: {', '.join(step.do for step in self.steps)}>"

    @model_validator(mode="before")
    @classmethod
    def _default_history(cls, fields: Any) -> Any:
        """In the suites that draw histories, a case is one unless it says otherwise."""
        fields = fold_names(fields)
        suite = str(fields.get("suite")).strip().lower() if isinstance(fields, dict) else None
        if suite in ("history", "damage", "interruption") and fields.get("history") is None:
            return {**fields, "history": True}
        return fields

    @model_validator(mode="after")
    def _is_an_experiment(self) -> "Case":
        _check_keys(self)
        check_order(self.steps, self.is_history)
        return self


def _check_keys(case: Case) -> None:
    names = [table.name for table in case.model.tables]
    if len(set(names)) < len(names):
        raise ValueError("two tables have the same name")
    kinds = [(table.key_dtype, is_float(table.dtype), table.rows) for table in case.model.tables]
    if case.is_filled_by_ranks and case.age:
        raise ValueError('a case with "fill" takes no "age"')
    if case.is_filled_by_ranks and kinds != [("int64", True, None)]:
        raise ValueError('a case with "fill" takes one growing table, of int64 keys and float rows')
    batches = [step.keys for step in case.steps if isinstance(step, Plant | Train | Remove)]
    loaded = [step.tables or () for step in case.steps if isinstance(step, Restore)]
    if unknown := {name for used in [*batches, *loaded] for name in used}.difference(names):
        raise ValueError(f"a step uses the table {min(unknown)!r}, which the model lacks")
    if sum(len(keys) for batch in batches for keys in batch.values()) > MAX_KEYS:
        raise ValueError(f"the steps hold more than {MAX_KEYS:,} keys")
    for table in case.model.tables:
        for key in case.keys(table.name, (Plant, Train, Remove)):
            is_text = isinstance(key, str)
            if is_text != (table.key_dtype == "string") or not (
                is_text or key in KEY_RANGES[table.key_dtype]
            ):
                raise ValueError(f"key {key!r} of {table.name!r} does not fit {table.key_dtype}")
            if table.rows and key not in range(table.rows):
                raise ValueError(
                    f"key {key!r} is not among the {table.rows} rows of {table.name!r}"
                )
        if not is_float(table.dtype) and case.keys(table.name, (Train,)):
            raise ValueError(f"{table.name!r} has {table.dtype} rows, which can only be planted")
        if both := set(case.keys(table.name, (Plant,))) & set(case.keys(table.name, (Train,))):
            raise ValueError(f"key {both.pop()!r} of {table.name!r} is both planted and trained")
