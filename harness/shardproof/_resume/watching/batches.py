"""Finds the first batch of a resumed run that is not the expected one, and says what it is."""

from typing import NamedTuple

from shardproof._observer.records import Batch
from shardproof._resume.watching.timeline import Timeline


class BatchChange(NamedTuple):
    step: int
    rank: int
    how: str  # "repeat", "skip", "order" or "other".
    words: str


def batch_pairs(expected: Timeline, resumed: Timeline) -> list[tuple[int, int, Batch, Batch]]:
    """Returns the step, the rank and both batches, wherever both runs' were seen."""
    return [
        (step, rank, wanted.batch, own.batch)
        for step, moment in sorted(resumed.moments.items())
        for rank, own in sorted(moment.items())
        if own.batch and (wanted := expected.moments.get(step, {}).get(rank)) and wanted.batch
    ]


def has_same_batches(one: Timeline, other: Timeline) -> bool:
    return all(first.digests == second.digests for *_, first, second in batch_pairs(one, other))


def first_other_batch(expected: Timeline, resumed: Timeline, first: int) -> BatchChange | None:
    for step, rank, wanted, found in batch_pairs(expected, resumed):
        if wanted.digests != found.digests:
            how, words = _origin(found, step, rank, expected)
            when = "its first step" if step == first else f"step {step}"
            arrays = (x for x in zip(found.shown, wanted.shown, strict=False) if x[0] != x[1])
            shown = next((f"; it has {own} in place of {other}" for own, other in arrays), "")
            return BatchChange(step, rank, how, f"in {when} it gets {words}{shown}")
    return None


def _origin(batch: Batch, step: int, rank: int, expected: Timeline) -> tuple[str, str]:
    own = {k: v[rank].batch for k, v in expected.moments.items() if rank in v}
    if same := [number for number, each in own.items() if each and each.digests == batch.digests]:
        # In a job of several epochs, the batch comes both before and after.
        number = 1 if 1 in same else min(same, key=lambda each: abs(each - step))
        if number < step:
            return "repeat", f"the batch of step {number} again, and not that of step {step}"
        return "skip", f"the batch of step {number}, and skips that of step {step}"
    batches = [x.batch for moment in expected.moments.values() for x in moment.values() if x.batch]
    if any(each.digests == batch.digests for each in batches):
        return "order", "a batch that another rank had"
    if not {sample for each in batches for sample in each.samples}.isdisjoint(batch.samples):
        return "order", "samples that the first run had in other batches"
    return "other", "a batch that the first run did not have"
