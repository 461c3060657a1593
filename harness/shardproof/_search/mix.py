"""Draws the cases of a search, and lets the suites take turns."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from shardproof._cases.case import Case
from shardproof._cases.steps import Restore, Save
from shardproof._cases.strategies.drawing import draw_case
from shardproof._cases.strategies.novelty import Novelty
from shardproof._cases.strategies.quantities import FEW_RANKS
from shardproof._cases.strategies.space import OPENING_RANKS, Space
from shardproof._config.suites import Suite

_CANDIDATES = 5
_SPARE_CASES = 40
OPENING_SHARE = 14
_MANY_RANKS_SHARE = 30
_FIRST_SHARE = 30  # Of any stream's first case, so that even a short run tries every suite.


@dataclass
class Stream:
    cases: Iterator[Case]
    share: float
    owed: int  # How many are played even by a run that does not search.


class Source:
    """Draws one suite's cases."""

    def __init__(
        self,
        space: Space,
        suite: Suite,
        seed: object,
        novelty: Novelty,
        candidates: int = _CANDIDATES,
    ) -> None:
        self._candidate_count = candidates
        self._space = space
        self._suite = suite
        self._seed = seed
        self._novelty = novelty
        most = min(OPENING_RANKS, space.max_ranks)
        # Those that reshard come first, and the cheapest of them is the plain one.
        pairs = itertools.product(range(1, most + 1), repeat=2)
        self._plain_pair, *self._pairs = sorted(pairs, key=lambda pair: pair[0] == pair[1])

    def plain(self) -> Case:
        """Draws the case that shows that the system also works with no fork server."""
        return self._draw(
            replace(self._space, first_ranks=self._plain_pair, one_restore=True), "plain"
        )

    def simplest(self) -> list[Case]:
        """Draws ordinary cases that reshard. Most bugs need several saving ranks, so those lead."""
        most = self._space.max_ranks
        pairs = dict.fromkeys((min(n, most), min(m, most)) for n, m in [(2, 1), (2, 3), (1, 2)])
        space = replace(self._space, one_restore=True)
        return [self._draw(replace(space, first_ranks=x), f"simplest {x}") for x in pairs]

    def opening(self) -> Stream:
        """Draws a case for each rank pair but the plain case's.

        Long, wide and many tables come once.
        """
        cases: list[Case] = []
        # Most bugs need several saving ranks, so those lead.
        for pair in sorted(self._pairs, key=lambda pair: pair[0] == 1):
            if len(cases) < 3 or not any(pair in _rank_pairs(case) for case in cases):
                number = len(cases)
                space = replace(self._space, long=number == 1)
                cases.append(self._draw(replace(space, first_ranks=pair), f"opening {number}"))
        if not self._space.capabilities.own_tables:
            ranks = min(2, self._space.max_ranks)
            wide = replace(self._space, first_ranks=(ranks,), wide=True)
            many = replace(self._space, first_ranks=(1, ranks), many_tables=True)
            cases[2:2] = [self._draw(wide, "opening wide")]
            cases[1:1] = [self._draw(many, "opening many")]
        return Stream(iter(cases), OPENING_SHARE, owed=len(cases))

    def opening_histories(self) -> Stream:
        """Draws one history for each save path that a history can choose."""
        storage = self._space.capabilities.storage
        space = replace(self._space, first_ranks=(min(OPENING_RANKS, self._space.max_ranks),))
        paths = (storage.interchangeable if storage else ()) or [None]
        drawn = (self._candidates(replace(space, save_path=x), f"opening {x}") for x in paths)
        # The cheapest candidate would be one that cannot export.
        cases = (self._novelty.choose(_with_most_saves(each)) for each in drawn)
        return Stream(cases, self._suite.share, owed=0)

    def with_many_ranks(self, most: int | None) -> Stream:
        """Draws cases with many ranks, whose cost would otherwise keep them from being chosen."""
        space = replace(self._space, many_ranks=True, one_restore=True)
        numbers = itertools.islice(itertools.count(), most if space.max_ranks > FEW_RANKS else 0)
        # The first case saves with the largest count, and the second restores with it.
        fixed = {0: (space.max_ranks,), 1: (2, space.max_ranks)}
        cases = (
            self._draw(replace(space, first_ranks=fixed.get(n, ())), f"many {n}") for n in numbers
        )
        return Stream(cases, _MANY_RANKS_SHARE, owed=1)

    def at_random(self, most: int | None) -> Stream:
        """Draws any cases. The stream is owed one, so that every suite is tried."""
        cases = (self._draw(self._space, str(n)) for n in itertools.islice(itertools.count(), most))
        return Stream(cases, self._suite.share, owed=1)

    def spare(self) -> Iterator[Case]:
        return (self._draw(self._space, f"spare {number}") for number in range(_SPARE_CASES))

    def _draw(self, space: Space, label: str) -> Case:
        return self._novelty.choose(self._candidates(space, label))

    def _candidates(self, space: Space, label: str) -> list[Case]:
        seeds = (f"{self._seed} {space.suite} {label} {n}" for n in range(self._candidate_count))
        return [draw_case(self._suite.cases, space, seed) for seed in seeds]


def _with_most_saves(cases: list[Case]) -> list[Case]:
    counts = [sum(isinstance(step, Save) for step in case.steps) for case in cases]
    return [case for case, count in zip(cases, counts, strict=True) if count == max(counts)]


def _rank_pairs(case: Case) -> set[tuple[int, int]]:
    """Returns the rank pairs from the first job to each that restores its save in the usual way."""
    (saving, _), *later = case.jobs()
    only_restore = {(saving, ranks) for ranks, steps in later if steps == [Restore()]}
    return only_restore if case.is_history else {(saving, ranks) for ranks, _ in later[:1]}


def in_turns(
    streams: Sequence[Stream], searches: Callable[[], bool], cost: Callable[[Case], int]
) -> Iterator[Case]:
    """Each stream gets its share of any stretch of the search, so no kind of fault comes last."""
    heads = {at: case for at, each in enumerate(streams) if (case := next(each.cases, None))}
    spent = dict.fromkeys(heads, 0)

    def place(at: int) -> float:
        share = streams[at].share if spent[at] else max(streams[at].share, _FIRST_SHARE)
        return (spent[at] + cost(heads[at])) / share

    while due := [at for at in heads if streams[at].owed > 0 or searches()]:
        at = min(due, key=place)
        spent[at] += cost(heads[at])
        streams[at].owed -= 1
        yield heads[at]
        if following := next(streams[at].cases, None):
            heads[at] = following
        else:
            del heads[at]
