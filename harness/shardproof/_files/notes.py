"""What every result says of a checkpoint: which it is, what is wrong, and what was not read."""

from collections import defaultdict
from typing import Any

from shardproof._core.words import first_few
from shardproof._files.contents import Checkpoint

MOST_IN_JSON = 10_000  # Of the parts that a result lists.
_MOST_NOTES = 200
_MOST_NAMED = 10


def describe(checkpoint: Checkpoint) -> dict[str, Any]:
    raw = defaultdict(list)
    for name, each in checkpoint.raw.items():
        raw[each.why].append(name)
    notes = {
        "problems": checkpoint.problems,
        "warnings": checkpoint.warnings + checkpoint.lacks,
        "assumed": checkpoint.assumed,
        "not_read": checkpoint.not_read,
        "as_bytes": [f"{first_few(names, _MOST_NAMED)}: {why}" for why, names in raw.items()],
        "left_out": [f"{k}: {first_few(v, _MOST_NAMED)}" for k, v in checkpoint.left_out.items()],
        "skipped": [f"{name}: {why}" for name, why in checkpoint.skipped.items()],
    }
    return {"checkpoint": checkpoint.chosen, **{k: _bounded(v) for k, v in notes.items()}}


def _bounded(notes: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(notes))
    more = [f"and {len(distinct) - _MOST_NOTES:,} more"] if distinct[_MOST_NOTES:] else []
    return distinct[:_MOST_NOTES] + more
