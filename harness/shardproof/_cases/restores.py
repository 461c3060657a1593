"""Pairs each restore of a case with the save that it asks for."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from shardproof._cases.case import Case
from shardproof._cases.steps import Restore, Save, Start


class PlannedRestore(NamedTuple):
    step: Restore
    ranks: int
    is_live: bool  # Its job is not a fresh one.
    save: Save
    saved_ranks: int
    later_saves: list[Save]  # Those between that save and the restore.


def planned_restores(case: Case) -> Iterator[PlannedRestore]:
    ranks, saves = 0, list[tuple[Save, int]]()
    for before, step in pairwise([None, *case.steps]):
        if isinstance(step, Start):
            ranks = step.ranks
        elif isinstance(step, Save):
            saves.append((step, ranks))
        elif isinstance(step, Restore):
            at = max(at for at, (save, _) in enumerate(saves) if step.of in (None, save.label))
            later = [save for save, _ in saves[at + 1 :]]
            yield PlannedRestore(step, ranks, not isinstance(before, Start), *saves[at], later)
