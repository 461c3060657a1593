"""Pairs the objects of two runs, and lists the values in which they differ."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from shardproof._observer.records import Holder, SeenValue
from shardproof._resume.watching.timeline import Moment, is_trained

Place = tuple[int, str, str]  # A rank, the name of a holder, and the key of a value.


class ValuePair(NamedTuple):
    rank: int
    holder: Holder
    expected: SeenValue
    found: SeenValue | None
    partner: Holder | None  # The holder in the other run.

    @property
    def place(self) -> Place:
        return self.rank, self.holder.name, self.expected.key

    @property
    def differs(self) -> bool:
        return not self.found or self.found.summary != self.expected.summary

    @property
    def is_trained(self) -> bool:
        return is_trained(self.holder, self.expected)

    @property
    def is_random(self) -> bool:
        return self.expected.role == "random-state"

    @property
    def name(self) -> str:
        return f"{self.holder.name}.{self.expected.name}"


def pairs_of(expected: Moment, found: Moment) -> Iterator[ValuePair]:
    """Yields one for each expected value."""
    for rank, step in sorted(expected.items()):
        others = (found[rank].holders if rank in found else None) or []
        for holder, partner in paired_holders(step.holders or [], others):
            values = {each.key: each for each in partner.values} if partner else {}
            yield from (
                ValuePair(rank, holder, x, values.get(x.key), partner) for x in holder.values
            )


def weights_differ(one: Moment, other: Moment) -> bool:
    return any(each.differs and each.is_trained for each in pairs_of(one, other))


def paired_holders(
    expected: Sequence[Holder], found: Sequence[Holder]
) -> list[tuple[Holder, Holder | None]]:
    """A resumed job may have other variables, so what an object does counts before its name.

    An object with nothing in it yet is as good as absent.
    """
    likenesses: list[Callable[[Holder], object]] = [
        lambda x: (x.purpose, x.name),
        lambda x: (x.purpose, x.kind, frozenset(value.key for value in x.values)),
        lambda x: (x.purpose, x.kind) if x.purpose != "model" else id(x),
        lambda x: x.purpose if x.purpose == "trained" else id(x),
        lambda x: (x.name, x.kind),
    ]
    partners: dict[int, Holder] = {}
    left = [each for each in found if each.values]
    for likeness in likenesses:
        for at, holder in enumerate(expected):
            if at not in partners and holder.values:
                wanted = likeness(holder)
                if partner := next((x for x in left if likeness(x) == wanted), None):
                    partners[at], left = partner, [x for x in left if x is not partner]
    return [(holder, partners.get(at)) for at, holder in enumerate(expected)]
