"""What `shardproof.check_resume`, `shardproof.inspect` and `shardproof.diff` return."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NoReturn

from shardproof._core.errors import UsageError

__all__ = [
    "CheckResult",
    "CheckpointNotes",
    "ComparedPart",
    "DiffResult",
    "InspectResult",
    "ResumeFinding",
    "ResumeResult",
    "RowCount",
    "TableListing",
    "UsageError",
    "WeightListing",
]


@dataclass(frozen=True)
class CheckResult:
    """Holds what all three results have in common.

    A result has no truth value, so that `assert result` cannot pass by mistake.
    """

    exit_status: int
    """The status with which the command would end."""
    text: str
    """What the command would print."""

    @property
    def passed(self) -> bool:
        """Says whether the check passed. An undecided check has not."""
        return self.exit_status == 0

    def assert_passed(self) -> None:
        """Raises AssertionError, with `text` as its message, unless the check passed."""
        __tracebackhide__ = True  # pytest then points at the caller.
        if not self.passed:
            raise AssertionError(self.text)

    def __bool__(self) -> NoReturn:
        raise TypeError("a result has no truth value; use its `passed`, or call `assert_passed()`")


@dataclass(frozen=True)
class ResumeFinding:
    """Describes one way in which a job did not resume."""

    id: str
    """The kind of finding, such as `lost-state`."""
    title: str
    """One sentence that says what went wrong."""
    details: tuple[str, ...]
    """A line for each object that differs, or for each failure."""
    workaround: str | None
    """What to change in the job."""
    is_accepted: bool
    """Whether your ledger excuses it."""


@dataclass(frozen=True)
class ResumeResult(CheckResult):
    """Holds the result of `check_resume`."""

    verdict: Literal["holds", "nothing-new", "broken", "undecided"]
    """It is `nothing-new` if your ledger excuses every finding."""
    findings: tuple[ResumeFinding, ...]
    """The findings, with the new ones first."""
    checked: tuple[str, ...]
    """What was shown to hold."""
    not_compared: tuple[str, ...]
    """What the verdict says nothing about."""
    undecided: tuple[str, ...]
    """The reason for each thing that could not be decided."""
    page: Path | None
    """The report's page, if `out` was given."""


@dataclass(frozen=True)
class CheckpointNotes:
    """Says what was found in reading one checkpoint."""

    checkpoint: str
    """The checkpoint that was chosen, and its format."""
    problems: tuple[str, ...]
    """What would make a restore fail or go wrong."""
    warnings: tuple[str, ...]
    """What is suspicious, but does not fail the check."""
    assumed: tuple[str, ...]
    """What the files do not record, and had to be assumed."""
    not_read: tuple[str, ...]
    """What was not checked."""
    as_bytes: tuple[str, ...]
    """The files that have no known format."""
    left_out: tuple[str, ...]
    """The files and values that a rule leaves out, such as logs."""
    skipped: tuple[str, ...]
    """State that could not be read, which leaves the check undecided."""


@dataclass(frozen=True)
class WeightListing:
    """Describes an array in a checkpoint."""

    name: str
    """Its name."""
    dtype: str
    """The type of its values."""
    shape: tuple[int, ...]
    """Its shape, with all its pieces together."""
    file: str
    """The files that hold it."""


@dataclass(frozen=True)
class TableListing:
    """Describes a table whose rows have keys, or one of its optimizer slots."""

    table: str
    """The table's name."""
    slot: str | None
    """The slot's name, if it is a slot."""
    dtype: str
    """The type of its values."""
    dim: int | None
    """The number of values in a row, if that is known."""
    rows: int
    """The number of rows in all its shards."""


@dataclass(frozen=True)
class InspectResult(CheckResult):
    """Holds the result of `inspect`."""

    verdict: Literal["no-problems", "problems", "incomplete"]
    """It is `incomplete` if the check is undecided."""
    notes: CheckpointNotes
    """The problems, the warnings and what was not read."""
    weights: tuple[WeightListing, ...]
    """The first 10,000 arrays, in the order of their names."""
    tables: tuple[TableListing, ...]
    """The tables and their slots."""


@dataclass(frozen=True)
class RowCount:
    """Counts some of the rows of a part."""

    count: int
    """How many there are."""
    keys: tuple[int | str, ...]
    """The keys or row numbers of the first three."""


@dataclass(frozen=True)
class ComparedPart:
    """Says how one table, slot, array or plain value compares."""

    role: str
    """What it is, such as `table`, `weight`, `dense-slot` or `value`."""
    name: str
    """Its name, or that of a slot's table."""
    slot: str | None
    """The slot's name, if it is a table's slot."""
    differs: bool
    """Whether it differs in any way."""
    mismatch: str | None
    """How it differs as a whole, such as in its shape, or by being on one side only."""
    equal: int
    """How many rows are equal."""
    changed: RowCount
    """The rows that both sides have, with other values."""
    only_first: RowCount
    """The rows that only the first checkpoint has."""
    only_second: RowCount
    """The rows that only the second checkpoint has."""
    duplicates: RowCount
    """The rows that one side holds more than once."""
    largest_change: float | None
    """The largest difference between two finite values."""


@dataclass(frozen=True)
class DiffResult(CheckResult):
    """Holds the result of `diff`."""

    verdict: Literal["equal", "different", "problems", "incomplete"]
    """It is `problems` if the state is equal but a side is damaged, and `incomplete` if the check
    is undecided."""
    first: CheckpointNotes
    """What was found in reading the first checkpoint."""
    second: CheckpointNotes
    """What was found in reading the second."""
    compared: tuple[ComparedPart, ...]
    """The parts that were compared. Past 10,000, the others count only towards the verdict."""

    @property
    def differing(self) -> tuple[ComparedPart, ...]:
        """Lists those of the compared parts that differ."""
        return tuple(each for each in self.compared if each.differs)
