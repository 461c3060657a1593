"""Shrinks a failing case by editing it directly.

Hypothesis's own shrinker needs hundreds of tries, and here each try starts real jobs and costs
seconds. This one knows what a case is made of, and which step, table and key differed, so it can
begin with the cuts that are likeliest to work.

The work is divided into passes. A pass looks at the current case and its difference, and proposes
edits of one kind, the boldest first. An edit need not be valid, because one that breaks the rules
of cases or asks for what the system lacks is dropped without being played. When a candidate still
fails, it becomes the current case, and the same pass starts again on it. When a pass has nothing
more to offer, the next one has its turn. One pass can clear the way for another, so the whole list
is repeated until a round changes nothing. The passes that make later tries cheaper come first.

Two records save tries. No case is played twice. A change that has once made the failure go away is
not made again on a smaller case, since the bug probably needs what it removed. The passes that cut
ranks, keys and rows are exempt from that, because how many a bug needs depends on much else.

The result is only a case that none of these edits improves, and a smaller one may exist. The
shrinker plays nothing itself. Its caller, in `reruns.py`, keeps to the time limit, and decides
whether a candidate fails in the same way or has slipped to another bug.
"""

from collections.abc import Callable, Iterator
from typing import Any

from shardproof._cases.case import Case
from shardproof._cases.support import unsupported
from shardproof._check.difference import Difference
from shardproof._core.capabilities import Capabilities
from shardproof._search.shrinking import edits, history_passes, passes
from shardproof._search.shrinking.edits import Edit

Pass = Callable[[Case, Difference, Capabilities], Iterator[Edit]]

_PASSES: tuple[Pass, ...] = (
    passes.fewer_filled,
    history_passes.to_the_step,
    history_passes.one_damage,
    history_passes.fewer_faults,
    history_passes.smaller_jobs,
    history_passes.unmoved,
    passes.to_the_fault,
    history_passes.retold,
    history_passes.earlier_point,
    passes.younger,
    passes.all_at_once,
    history_passes.fewer_events,
    history_passes.plainer_paths,
    passes.smaller_buffer,
    passes.fewer_ranks,
    passes.fewer_keys,
    passes.fewer_rows,
    passes.fewer_steps,
    passes.plainer_steps,
    passes.plainer_model,
    history_passes.plainer_faults,
    passes.plainer_keys,
)
_WORTH_REPEATING = (passes.fewer_ranks, passes.fewer_keys, passes.fewer_rows)


class Shrinker:
    """Offers ever smaller cases. Tell it of each that still fails, and it goes on from there."""

    def __init__(self, case: Case, difference: Difference, capabilities: Capabilities) -> None:
        self._case = case
        self._difference = difference
        self._capabilities = capabilities
        self._tried = {case.model_dump_json()}
        self._fruitless: set[frozenset[str]] = set()

    def candidates(self) -> Iterator[Case]:
        start = None
        while self._case is not start:
            start = self._case
            for propose in _PASSES:
                before = None
                while self._case is not before:
                    before = self._case
                    yield from self._until_one_fails(propose)

    def still_fails(self, candidate: Case, difference: Difference) -> None:
        self._case, self._difference = candidate, difference

    def _until_one_fails(self, propose: Pass) -> Iterator[Case]:
        case = self._case
        for edit in propose(case, self._difference, self._capabilities):
            candidate = edits.edited(case, edit)
            if not candidate or unsupported(candidate, self._capabilities):
                continue
            # Once its bug is fixed, the case must still be able to pass a suite that trains on.
            if _trains_on(case) and not _trains_on(candidate):
                continue
            text, change = candidate.model_dump_json(), _change(case, candidate)
            is_hopeless = change in self._fruitless and propose not in _WORTH_REPEATING
            if text in self._tried or is_hopeless:
                continue
            self._tried.add(text)
            yield candidate
            if self._case is not case:
                return
            self._fruitless.add(change)


def oddities(case: Case, capabilities: Capabilities) -> int:
    """Estimates how many things shrinking would have to take out of the case."""
    options = case.model.options.items()
    unusual = sum(value != capabilities.options[name].simplest for name, value in options)
    return unusual + 2 * len(case.model.tables) + len(case.rank_counts)


def _trains_on(case: Case) -> bool:
    return not case.is_history and bool(case.rank_counts[1:]) and case.steps[-1].do == "train"


def _change(before: Case, after: Case) -> frozenset[str]:
    return frozenset(_leaves(before.model_dump())) ^ frozenset(_leaves(after.model_dump()))


def _leaves(fields: Any, place: str = "") -> Iterator[str]:
    if isinstance(fields, list) and fields and isinstance(fields[0], dict):
        fields = dict(enumerate(fields))
    if isinstance(fields, dict):
        for name, value in fields.items():
            yield from _leaves(value, f"{place}.{name}")
    else:
        yield f"{place} {fields}"
