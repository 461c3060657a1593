"""Names the entries of the shipped ledger that a watched job's losses look like.

The observer sees what was lost, and not the calls that lost it. So an entry is only a likely cause,
and excuses nothing.
"""

from collections.abc import Callable, Sequence

from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._ledger.ledger import read_entry
from shardproof._resume.watching.losses import Loss


def _is_keyed(loss: Loss, role: str) -> bool:
    return loss.role == role and loss.pairs[0].expected.is_keyed and loss.fate != "not-loaded"


def _spares_rank_0(loss: Loss) -> bool:
    return loss.ranks > 1 and 0 not in loss.lost_on


_LOOKS: dict[str, Callable[[Loss], bool]] = {
    "keras-random-state-is-not-saved": lambda x: (
        x.role == "random-state" and x.pairs[0].expected.name.endswith("seed_generator_state")
    ),
    "torch-nadam-product-is-rounded": lambda x: all(
        each.expected.name.endswith(".mu_product") and each.found for each in x.pairs
    ),
    "tfra-restrict-policy-not-saved": lambda x: (
        _is_keyed(x, "slot") and x.part.slot == "restrict-policy"
    ),
    "tfra-plain-model-save-loses-ranks": lambda x: _is_keyed(x, "table") and _spares_rank_0(x),
    "tfra-nested-optimizer-loses-slots": lambda x: _is_keyed(x, "slot") and _spares_rank_0(x),
}


def describe_known_bugs(losses: Sequence[Loss]) -> str | None:
    names = (name for name, fits in _LOOKS.items() if any(map(fits, losses)))
    entries = [read_entry(LEDGER_FOLDER / f"{name}.json") for name in names]
    return " ".join(f"It looks like {x.id}: {x.title}. {x.workaround}" for x in entries) or None
