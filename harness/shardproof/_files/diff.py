"""Gives the result of a diff: its verdict, what was compared, and which flags might help."""

from typing import Any

from shardproof._files import casting
from shardproof._files.checksums import failures
from shardproof._files.matchup import Matchup
from shardproof._files.notes import MOST_IN_JSON, describe
from shardproof._state.arrays import Advance
from shardproof._state.row_marks import RowMarks

_MOST_NAMED = 50


def diff(
    matchup: Matchup, advance: Advance, most: int = MOST_IN_JSON, marks: RowMarks | None = None
) -> dict[str, Any]:
    """Takes what has been screened, and returns the result as JSON."""
    first, second = matchup.first, matchup.second
    outcome = matchup.compare(most, advance, marks)
    for checkpoint in first, second:
        checkpoint.problems += failures(checkpoint.checksums, advance)
    differs = outcome.unlisted_different or any(each.differs for each in outcome.compared)
    has_compared = outcome.compared or outcome.unlisted_equal
    verdicts = {
        "different": differs,
        "problems": first.problems or second.problems,
        "incomplete": first.skipped or second.skipped or not has_compared,
        "equal": True,
    }
    raw = first.raw.keys() | second.raw.keys()
    return {
        "format": 1,
        "verdict": next(name for name, applies in verdicts.items() if applies),
        "first": describe(first),
        "second": describe(second),
        "compared": [x.as_json() | {"raw": x.part.name in raw} for x in outcome.compared],
        "unlisted": {
            "equal": outcome.unlisted_equal,
            "different": outcome.unlisted_different,
            "names": outcome.unlisted_names[:_MOST_NAMED],
        },
        "advice": _advice(matchup) if differs else [],
    }


def _advice(matchup: Matchup) -> list[str]:
    first, second, found = matchup.first, matchup.second, []
    if first.weights.keys() != second.weights.keys():
        from shardproof._files.model_weights import common_starts

        if (starts := common_starts(first, second)) and starts[0] != starts[1]:
            found.append(
                f"some names differ only by a prefix, {starts[0]!r} against {starts[1]!r}; "
                "--weights compares the model's weights under its own names"
            )
    have_equal_weights = matchup.pairs and matchup.screening.unequal.isdisjoint(first.weights)
    if not found and have_equal_weights and first.raw.keys() != second.raw.keys():
        found.append("--weights compares the model's weights alone, and --ignore leaves a file out")
    return found + _advice_on_dtypes(matchup)


def _advice_on_dtypes(matchup: Matchup) -> list[str]:
    ours, theirs = matchup.first.weights, matchup.second.weights
    unpaired = ((ours[x], theirs[x]) for x in ours if x in theirs and x not in matchup.pairs)
    dtypes = {(one.dtype, other.dtype) for one, other in unpaired if one.shape == other.shape}
    if any(casting.common_dtype(*each) for each in dtypes):
        return ["some dtypes differ; --cast accepts the narrower if it is the cast of the wider"]
    return []
