"""Works out the save that each restore of a case asks for, and the restores that playing adds."""

from collections.abc import Iterator
from itertools import chain, pairwise, takewhile
from typing import NamedTuple

from shardproof._cases.case import Case
from shardproof._cases.steps import Damage, Restore, Save, Start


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


def with_undamaged_restores(case: Case) -> Case:
    """The same restores come first on the whole files. If they fail then, damage tells nothing."""
    first = next((at for at, step in enumerate(case.steps) if isinstance(step, Damage)), None)
    if first is None:
        return case
    before, after = case.steps[:first], case.steps[first:]
    until_a_save = list(takewhile(lambda step: not isinstance(step, Save), after))
    resuming = [step.ranks for step in until_a_save if isinstance(step, Start)][-1]
    jobs = dict.fromkeys(pair for pair in pairwise(until_a_save) if isinstance(pair[0], Start))
    labels = [step.label for step in before if isinstance(step, Save)]
    if any(isinstance(step, Save) for step in after) and labels[1:] and labels[-2]:
        jobs[Start(ranks=resuming), Restore(of=labels[-2])] = None  # The job may fall back on it.
    return case.model_copy(update={"steps": [*before, *chain(*jobs), *after]})
