"""What to look at first when a user's own model fails."""

from collections.abc import Sequence
from typing import NamedTuple

from shardproof._ledger.ledger import LedgerEntry
from shardproof._state.difference import Difference

_UNKNOWN = "No known bug of the library predicts this, so look at your own save and restore first."


class Advice(NamedTuple):
    cause: str | None
    workaround: str | None


def advice_for(difference: Difference, likely: Sequence[LedgerEntry]) -> Advice:
    """`likely` holds the entries whose damage fits, with the likeliest first."""
    if not likely:
        return Advice(_UNKNOWN, _usual_remedy(difference))
    first, *others = likely
    cause = f"The likely cause is {first.id}: {first.title}."
    if others:
        cause += f" The damage also fits {', '.join(each.id for each in others)}."
    return Advice(cause, first.workaround or _usual_remedy(difference))


def _usual_remedy(difference: Difference) -> str:
    role = difference.part.role if difference.part else None
    past, setting = difference.setting.past, difference.setting
    if past and past.damage:
        return "Store a checksum of each file, and let your restore raise if one does not match."
    if past and past.fault:
        return "Save under a new name, and rename that into place when every rank has finished."
    if difference.kind in ("crash", "hang"):
        return "Check that every rank makes the same calls, and that restore reads what save wrote."
    if difference.kind == "diverged":
        return "Some state that training uses is in no checkpoint. Save and restore it too."
    if role == "hyperparameter" or (difference.part and "scheduler" in difference.part.name):
        return "Save and restore the scheduler, and the optimizer with its settings."
    if role in ("slot", "dense-slot", "counter"):
        return "Save the optimizer with the model, and make its slots before you load them."
    if setting.saved_ranks > 1:
        return "Check that every rank saves its own part, and that every rank restores."
    return "Check that your save holds this, and that nothing initialises it after the restore."
