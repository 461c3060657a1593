"""Counts of rows, each with its first examples."""

from dataclasses import dataclass, field

from shardproof._files.files import Array
from shardproof._files.keys import plain_key

EXAMPLES = 3


@dataclass
class Tally:
    count: int = 0
    keys: list[int | str] = field(default_factory=list)

    def add(self, keys: Array) -> None:
        self.count += len(keys)
        self.keys += map(plain_key, keys[: EXAMPLES - len(self.keys)])

    def __bool__(self) -> bool:
        return bool(self.count)

    def describe(self, what: str) -> str:
        return f"{self.count:,} {what}, such as {', '.join(map(repr, self.keys))}"
