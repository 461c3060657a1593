"""What `diff` found out about one table, slot, weight or plain value."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from shardproof._files.cells import show
from shardproof._files.changes import Changes
from shardproof._files.files import Array
from shardproof._files.keys import plain_key
from shardproof._files.tally import EXAMPLES, Tally

_SHOWN_COLUMNS = 4


@dataclass
class Comparison:
    """A weight's keys are the numbers of its rows."""

    role: str
    name: str
    slot: str | None
    mismatch: str | None = None  # Why no row could be compared.
    equal: int = 0
    changed: Tally = field(default_factory=Tally)
    only_first: Tally = field(default_factory=Tally)
    only_second: Tally = field(default_factory=Tally)
    duplicates: Tally = field(default_factory=Tally)
    examples: list[dict[str, Any]] = field(default_factory=list)
    changed_values: int = 0
    largest_change: float | None = None
    patterns: list[str] = field(default_factory=list)

    @property
    def differs(self) -> bool:
        return any(
            [self.mismatch, self.changed, self.only_first, self.only_second, self.duplicates]
        )

    def add_changed(
        self, keys: Array, first: Array, second: Array, dtype: str, first_column: int = 0
    ) -> None:
        self.changed.add(keys)
        wanted = keys[: EXAMPLES - len(self.examples)]
        for key, one, other in zip(wanted, first, second, strict=False):
            column = int(np.argmax(one != other))
            example = {"key": plain_key(key), "first_column": first_column + column}
            sides = {"first": one, "second": other}
            shown = {k: show(v[column : column + _SHOWN_COLUMNS], dtype) for k, v in sides.items()}
            self.examples.append(example | shown)

    def describe_changes(self, changes: Changes) -> None:
        self.changed_values, self.largest_change = changes.values, changes.largest
        self.patterns = changes.patterns()

    def as_json(self) -> dict[str, Any]:
        return {"differs": self.differs, **asdict(self)}


def unequal_rows(first: Array, second: Array) -> Array:
    """Their places. Wide words compare faster than the cells do."""
    first, second = first.view("u1"), second.view("u1")
    word = next(f"u{size}" for size in (8, 4, 2, 1) if first.shape[1] % size == 0)
    unequal = first.view(word) != second.view(word)
    return np.flatnonzero(unequal.any(axis=1)) if unequal.any() else np.zeros(0, int)
