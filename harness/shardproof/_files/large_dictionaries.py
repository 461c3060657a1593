"""Compares dictionaries of very many plain values, such as vocabularies, with little unfolding."""

from collections import Counter
from dataclasses import dataclass

from shardproof._files.contents import Checkpoint
from shardproof._files.files import parsing
from shardproof._files.notes import MOST_IN_JSON
from shardproof._state.pickles import FoldedPairs


@dataclass
class FoldedCounts:
    """Of the values that were compared here, and are not among those of the checkpoints."""

    equal: int = 0
    different: int = 0


def compare_folded(first: Checkpoint, second: Checkpoint) -> FoldedCounts:
    """Unfolds both, apart from equal values and from more differences than a result can list."""
    counts, sides = FoldedCounts(), (first, second)
    keys = [[(start, pairs.content) for start, pairs in each.folded] for each in sides]
    ours, theirs = map(Counter, keys)
    shared = {key for key, count in ours.items() if count == theirs[key] == 1}
    counts.equal = len(shared) * FoldedPairs.COUNT
    for side, own in zip(sides, keys, strict=True):
        side.folded = [x for x, key in zip(side.folded, own, strict=True) if key not in shared]
    kept = 0
    while first.folded and second.folded and first.folded[0][0] == second.folded[0][0]:
        (start, _), entries = first.folded[0], [_entries(side) for side in sides]
        one, other = ([key for key, _ in each] for each in entries)
        if one != other:  # From here on, an entry may lie anywhere on the other side.
            break
        pairs = zip(*entries, strict=True)
        changed = [(x, y) for x, y in pairs if repr(x[1]) != repr(y[1])]
        counts.equal += len(one) - len(changed)
        if kept > 2 * MOST_IN_JSON:
            counts.different += len(changed)
            changed = []
        kept += len(changed)
        for at, side in enumerate(sides):
            side.add_entries(start, [each[at] for each in changed])
            del side.folded[0]
    first.unfold()
    second.unfold()
    return counts


def _entries(side: Checkpoint) -> list[tuple[object, object]]:
    with parsing(side.chosen):
        return side.folded[0][1].unfolded()[0].pairs
