"""What the check of a layout is given."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from shardproof._core.words import are_missing
from shardproof._files.contents import Checkpoint
from shardproof._files.stores import StorePath


@dataclass
class SavedFolder:
    path: StorePath
    checkpoint: Checkpoint  # All that it holds.
    parts: dict[str, Checkpoint]  # What its entries hold, by their names, apart from the main one.
    read: Callable[[StorePath], Checkpoint | None]  # For a file that was left out.

    @cached_property
    def names(self) -> list[str]:
        return [each.name for each in self.path.iterdir()]

    def has(self, pattern: str) -> bool:
        return any(map(re.compile(pattern).fullmatch, self.names))

    def require(self, pattern: str, name: str, otherwise: str) -> None:
        if not self.has(pattern):
            self.checkpoint.lacks.append(f"{name} is missing, so {otherwise}")

    def require_numbers(self, template: str, otherwise: str, count: int = 0) -> None:
        """The template has {} for a number, and the files must count from 0 with no gap."""
        pattern = re.compile(re.escape(template).replace(r"\{\}", r"(\d{1,6})"))
        numbers = {int(match[1]) for match in map(pattern.fullmatch, self.names) if match}
        count = max(min(count, 1_000_000), max(numbers, default=-1) + 1)
        if missing := [template.format(each) for each in range(count) if each not in numbers]:
            self.checkpoint.lacks.append(f"{are_missing(missing)}, so {otherwise}")
