"""Counts the comparisons that were planned: those that were made, and why the others were not."""

from collections import Counter
from dataclasses import dataclass, field

from shardproof._core.json_files import DictOf, Record


class ComparisonCount(Record):
    planned: int
    made: int
    skipped: DictOf[str, int]  # By reason.


@dataclass
class Comparisons:
    made: Counter[str] = field(default_factory=Counter)  # By what is compared.
    skipped: Counter[tuple[str, str]] = field(default_factory=Counter)  # By that, and the reason.
    # Of one case: why the comparison that its suite exists for was not made.
    missed_because: str | None = None

    @property
    def is_in_use(self) -> bool:
        """Whether any assertion of shardproof's was called, even if it had nothing to compare."""
        return bool(self.made or self.skipped)

    def count(self, what: str, count: int = 1) -> None:
        self.made[what] += count

    def skip(self, what: str, why: str, count: int = 1) -> None:
        self.skipped += Counter({(what, why): count})

    def miss(self, what: str, why: str) -> None:
        """Skips the comparison without which the case shows nothing about its suite's property."""
        self.skip(what, why)
        self.missed_because = why

    @property
    def why_inconclusive(self) -> str | None:
        if self.missed_because or self.made.total():
            return self.missed_because
        return next((why for _, why in self.skipped), "it has nothing to compare")

    def add(self, other: "Comparisons") -> None:
        self.made += other.made
        self.skipped += other.skipped

    def counts(self) -> dict[str, ComparisonCount]:
        counts = {}
        for name in dict.fromkeys([*+self.made, *(what for what, _ in self.skipped)]):
            skipped = {why: count for (what, why), count in self.skipped.items() if what == name}
            planned = self.made[name] + sum(skipped.values())
            counts[name] = ComparisonCount(planned=planned, made=self.made[name], skipped=skipped)
        return counts
