"""Holds what the ranks of a watched run reported, step by step."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from shardproof._observer.records import CLASSES, Holder, SeenValue, Step

Moment = dict[int, Step]  # By rank.
WEIGHT_ROLES = ("table", "weight")


@dataclass
class Timeline:
    moments: dict[int, Moment] = field(default_factory=dict)  # By the number of the step.

    def add(self, rank: int, step: Step) -> None:
        self.moments.setdefault(step.number, {})[rank] = step

    @property
    def looks(self) -> dict[int, Moment]:
        """Returns the moments at which every rank looked, in order."""
        size = max(map(len, self.moments.values()), default=0)
        return {
            number: moment
            for number, moment in sorted(self.moments.items())
            if len(moment) == size and all(step.holders for step in moment.values())
        }

    @property
    def last(self) -> int:
        return max(self.moments, default=0)

    def looks_in_common(self, other: "Timeline") -> list[tuple[Moment, Moment]]:
        theirs = other.looks
        return [
            (moment, theirs[number]) for number, moment in self.looks.items() if number in theirs
        ]

    def shifted(self, by: int) -> "Timeline":
        return Timeline({number + by: moment for number, moment in self.moments.items()})


def values_of(step: Step) -> Iterator[tuple[Holder, SeenValue]]:
    return ((holder, value) for holder in step.holders or () for value in holder.values)


def classes_in(moment: Moment) -> set[str]:
    """Names the classes, with their ancestors, of all that the first rank can reach."""
    return {
        x for _, value in values_of(moment[0]) if value.key == CLASSES for x in value.shown.split()
    }


def is_trained(holder: Holder, value: SeenValue) -> bool:
    """Tells whether it is a weight of the model that trains, or what `observe` was given."""
    is_weight = value.role in (*WEIGHT_ROLES, "other") and not value.is_scratch
    return is_weight and holder.purpose in ("trained", "optimizer")


def trained_size(timeline: Timeline) -> int:
    """Returns the bytes of weights that one rank had at first."""
    steps = next(iter(timeline.moments.values()), {}).values()
    sizes = (
        sum(x.size for holder, x in values_of(step) if is_trained(holder, x)) for step in steps
    )
    return max(sizes, default=0)
