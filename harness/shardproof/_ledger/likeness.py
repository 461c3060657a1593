"""Guesses whether two failures have one cause, from how they look.

It serves where shrinking was cut short, which leaves triggers too particular to compare. It only
groups what is reported as new, and excuses nothing.
"""

from collections.abc import Sequence
from difflib import SequenceMatcher

from shardproof._ledger.derive import symptom_of
from shardproof._state.difference import Difference
from shardproof._state.error_summary import plain_words

_LIKE_ERRORS = 0.7  # The share of their words that they have in common.


def look_alike(one: Sequence[Difference], other: Sequence[Difference]) -> bool:
    if one[0].kind == other[0].kind == "crash":
        matcher = SequenceMatcher(
            None, plain_words(one[0].error or ""), plain_words(other[0].error or "")
        )
        return one[0].setting.step == other[0].setting.step and matcher.ratio() >= _LIKE_ERRORS
    # If no table is wrong, the same slot must be.
    slots = [{each.part.slot for each in x if each.part} for x in (one, other)]
    return _look(one[0]) == _look(other[0]) and bool(slots[0] & slots[1] or not any(slots))


def _look(difference: Difference) -> list[object]:
    setting, past = difference.setting, difference.setting.past
    events = [setting.leftovers, bool(past and past.live), bool(past and past.overtaken)]
    symptom = symptom_of(difference)
    if difference.kind in ("missing-rows", "extra-rows", "changed-bits"):
        symptom["kind"] = "stale rows" if difference.stale else difference.kind
    return [symptom, not difference.stale and difference.holds[:1], *events]
