"""Names the entries of the shipped ledger that a watched job's findings look like.

The observer sees what was lost, and not the calls that lost it. So an entry is only a likely cause,
and excuses nothing.
"""

import re
from collections.abc import Callable, Iterable, Sequence

from shardproof._resume.findings import describe_known_bug
from shardproof._resume.watching.batches import BatchChange
from shardproof._resume.watching.fates import Fate
from shardproof._resume.watching.losses import Loss
from shardproof._resume.watching.resumption import Resumption
from shardproof._resume.watching.timeline import classes_in


def _ends_with(loss: Loss, ending: str) -> bool:
    return all(each.expected.name.endswith(ending) and each.found for each in loss.pairs)


def _is_unsaved_in_tfra(loss: Loss, role: str) -> bool:
    return loss.role == role and loss.pairs[0].expected.is_keyed and loss.fate != "not-loaded"


def _is_of_slots(loss: Loss, fate: Fate, file_ending: str, module: str) -> bool:
    """`module` is a pattern for that of the optimizer's class."""
    is_in_format = any(each.endswith(file_ending) for each in loss.files)
    is_of_library = bool(re.match(module, loss.holder.kind))
    is_of_slots = loss.role in ("slot", "dense-slot")
    return is_of_slots and loss.fate == fate and is_in_format and is_of_library


_OF_LOSSES: dict[str, Callable[[Loss], bool]] = {
    "keras-random-state-is-not-saved": lambda x: _ends_with(x, "seed_generator_state"),
    "keras-unbuilt-optimizer-is-skipped": lambda x: _is_of_slots(
        x, "not-loaded", ".weights.h5", "keras"
    ),
    "tf-keras-archive-drops-legacy-optimizer": lambda x: _is_of_slots(
        x, "never-saved", ".keras", ".*legacy"
    ),
    "tf-keras-load-model-resets-optimizer": lambda x: _is_of_slots(
        x, "not-loaded", "saved_model.pb", ".*keras"
    ),
    "torch-fresh-template-loses-slots": lambda x: (
        _is_of_slots(x, "not-loaded", ".distcp", "torch") and not x.pairs[0].found
    ),
    "torch-nadam-product-is-rounded": lambda x: _ends_with(x, ".mu_product"),
    "tfra-restrict-policy-not-saved": lambda x: _ends_with(x, "/restrict-policy"),
    "tfra-plain-model-save-loses-ranks": lambda x: (
        _is_unsaved_in_tfra(x, "table") and x.spares_rank_0
    ),
    "tfra-nested-optimizer-loses-slots": lambda x: (
        _is_unsaved_in_tfra(x, "slot") and x.spares_rank_0
    ),
    "tfra-resumed-model-saves-no-slots": lambda x: _is_unsaved_in_tfra(x, "slot") and bool(x.when),
}
# By a class of which the job has an object, and by how the batches differ.
_OF_BATCHES = {
    ("DataLoaderShard", "order"): "accelerate-mid-epoch-resume-reshuffles",
    ("_TrainingEpochLoop", "repeat"): "lightning-mid-epoch-resume-repeats-batches",
}


def bugs_behind_losses(losses: Sequence[Loss]) -> str | None:
    return _described(name for name, fits in _OF_LOSSES.items() if any(map(fits, losses)))


def bugs_behind_batches(change: BatchChange, resumption: Resumption) -> str | None:
    keys = ((kind, change.how) for kind in classes_in(resumption.entry))
    return _described(_OF_BATCHES[each] for each in keys if each in _OF_BATCHES)


def bugs_behind_unseen_state(resumption: Resumption) -> str | None:
    has_dropout = {"BaseRandomLayer", "Dropout"} <= classes_in(
        resumption.entry
    )  # Those of Keras 2.
    return _described(["tf-keras-dropout-state-is-not-saved"] if has_dropout else [])


def _described(names: Iterable[str]) -> str | None:
    return " ".join(map(describe_known_bug, dict.fromkeys(names))) or None
