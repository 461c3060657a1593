"""Shrinks a failing case by editing it directly.

Each try costs seconds, so the edits that are likeliest to work come first: those that keep only
the table and the key that differed. Hypothesis's own shrinker needs hundreds of tries.
"""

from collections.abc import Callable, Iterator
from typing import Any

from shardproof._cases.case import Case
from shardproof._cases.support import unsupported
from shardproof._core.capabilities import Capabilities
from shardproof._shrinking import edits, history_passes, passes
from shardproof._shrinking.edits import Edit
from shardproof._state.difference import Difference

Pass = Callable[[Case, Difference, Capabilities], Iterator[Edit]]

_PASSES: tuple[Pass, ...] = (
    passes.fewer_filled,
    history_passes.to_the_step,
    history_passes.one_damage,
    history_passes.smaller_jobs,
    history_passes.unmoved,
    passes.to_the_fault,
    history_passes.retold,
    history_passes.earlier_point,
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
# What these need depends on much else, so an edit of theirs that failed may work later.
_WORTH_REPEATING = (passes.fewer_ranks, passes.fewer_keys, passes.fewer_rows)


def shrink(
    case: Case,
    difference: Difference,
    capabilities: Capabilities,
    fails_alike: Callable[[Case], Difference | None],
    has_time: Callable[[], bool],
) -> None:
    """Offers `fails_alike` ever smaller cases, going on from each that still fails."""
    tried = {case.model_dump_json()}
    fruitless: set[frozenset[str]] = set()

    def try_pass(propose: Pass) -> bool:
        nonlocal case, difference
        for edit in propose(case, difference, capabilities):
            candidate = edits.edited(case, edit)
            if not candidate or unsupported(candidate, capabilities) or not has_time():
                continue
            text, change = candidate.model_dump_json(), _change(case, candidate)
            if text in tried or (change in fruitless and propose not in _WORTH_REPEATING):
                continue
            tried.add(text)
            if found := fails_alike(candidate):
                case, difference = candidate, found
                return True
            fruitless.add(change)
        return False

    start = None
    while case is not start:
        start = case
        for propose in _PASSES:
            while has_time() and try_pass(propose):
                pass


def oddities(case: Case, capabilities: Capabilities) -> int:
    """Roughly, how many things shrinking would have to take out of the case."""
    options = case.model.options.items()
    unusual = sum(value != capabilities.options[name].simplest for name, value in options)
    return unusual + 2 * len(case.model.tables) + len(case.rank_counts)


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
