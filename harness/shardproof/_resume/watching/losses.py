"""Puts the lost values into words, one line for each object and kind of state, with advice."""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from shardproof._check.difference import Kind
from shardproof._core.words import first_few, joined_with_and, plural
from shardproof._observer.records import Holder
from shardproof._resume.findings import ROLES_IN_WORDS, Problem
from shardproof._resume.watching.fates import Fate, SavedState
from shardproof._resume.watching.joining import rows_of
from shardproof._resume.watching.pairing import ValuePair
from shardproof._resume.watching.resumption import Resumption
from shardproof._resume.watching.timeline import WEIGHT_ROLES, Moment, values_of
from shardproof._state.dtypes import Array
from shardproof._state.state import Part
from shardproof._state.strings import key_in_words

_BY_HARM = (
    *("table", "weight", "other", "slot", "dense-slot", "counter", "buffer", "hyperparameter"),
    *("scheduler", "scaler", "random-state"),
)
_FATES: dict[Fate, str] = {
    "not-loaded": "saved, but not loaded",
    "never-saved": "never saved",
    "partly-saved": "saved only in part",
    "other-value": "the checkpoint has another value than the job had after saving",
    "unknown": "not in the files that shardproof can read",
}


@dataclass(frozen=True)
class Loss:
    """The values of one role that one object lost, on any ranks."""

    pairs: Sequence[ValuePair]
    fate: Fate
    count: int  # Of the values of that role that the object has.
    ranks: int  # Of the job. It is 1 if their shares have been joined.
    loaded_into: str | None  # Another object, which has the values that this one should have.
    when: str
    files: Set[str]  # Of the save.

    @property
    def holder(self) -> Holder:
        return self.pairs[0].holder

    @property
    def role(self) -> str:
        return self.pairs[0].expected.role

    @property
    def part(self) -> Part:
        if self.role != "slot":
            return Part(self.role, _subject(self.pairs[0]))
        table, slot = re.split(r"[./](?=[^./]*$)", self.pairs[0].expected.name)
        # TorchRec names a slot after its table once more.
        return Part.of_table(re.sub(r"(?<=\.weight)\.[^.]+$", "", table), slot)

    @property
    def lost_on(self) -> list[int]:
        return sorted({each.rank for each in self.pairs})

    @property
    def spares_rank_0(self) -> bool:
        return self.ranks > 1 and 0 not in self.lost_on

    @property
    def harm(self) -> tuple[bool, int]:
        """The smallest is the worst."""
        return self.holder.purpose in ("model", "other"), _BY_HARM.index(self.role)

    @property
    def words(self) -> str:
        if self.holder.purpose in ("model", "other") or self.role == "other":
            return f"`{self.holder.name}`"
        own = {"weight": "the weights", "buffer": "the model's buffers"}
        if self.role == "hyperparameter" and self.holder.purpose == "trained":
            return "the model's settings"
        return {**ROLES_IN_WORDS, **own}[self.role]

    @property
    def problem(self) -> Problem:
        first = min(self.pairs, key=lambda x: (x.rank, len(x.expected.summary) > 40))
        kind: Kind = "changed-bits" if first.found else "missing-state"
        if first.expected.rows and first.found:
            kind, change = _changed_rows(first)
        else:
            names = {each.expected.key for each in self.pairs}
            share = f"{len(names)} of {self.count} values differ; " if self.count > 1 else ""
            change = share + _changed_value(first)
        ranks = f", on {_ranks_in_words(self.lost_on)}" if self.ranks > 1 else ""
        fate = (
            f"loaded into `{self.loaded_into}`, which no longer trains"
            if self.loaded_into
            else _FATES[self.fate]
        )
        if self.role == "random-state" and self.fate == "not-loaded":
            fate += ", or else drawn from since"
        class_name = self.holder.kind.rpartition(".")[2]
        return kind, self.part, f"{fate}{self.when}. {class_name}{ranks}: {change}"

    @property
    def advice(self) -> str:
        name = name_in_words(self.holder)
        if self.role == "random-state" and self.holder.purpose != "random":
            name = f"the random state of {name}"
        if self.loaded_into:
            return (
                f"Load the weights into the model that trains, and not into `{self.loaded_into}`."
            )
        if self.fate == "not-loaded" and self.role == "random-state" and self.spares_rank_0:
            return f"Let each rank restore its own state of {name}."
        if self.fate == "not-loaded" and self.role != "random-state":
            return f"Load {name} on resuming, after whatever would initialise it again."
        if self.spares_rank_0:
            return f"Save {name} on every rank, since each has its own and only rank 0's came back."
        if self.fate in ("not-loaded", "other-value") and self.role == "random-state":
            return f"Restore {name} just before the first step, after any loader has drawn from it."
        if self.fate == "other-value":
            return f"Save {name} after the step has changed it, and from the object that trains."
        return f"Add {name} to the checkpoint, and load it."


def losses_of(
    lost: Sequence[ValuePair], saved: SavedState, resumption: Resumption, when: str
) -> list[Loss]:
    def group_of(pair: ValuePair) -> tuple[str, str]:
        return _subject(pair), pair.expected.role

    losses, entry = [], resumption.entry
    for (_, role), group in groupby(sorted(lost, key=group_of), key=group_of):
        pairs = list(group)
        count = sum(each.role == role for each in pairs[0].holder.values)
        count = 1 if role in ("table", "slot", "random-state") else count
        other = _other_holder(pairs, entry) if resumption.has_no_saved_weight else None
        # An optimizer's counters and settings share the fate of its slots, which tell more.
        is_minor = role in ("counter", "hyperparameter")
        telling = [x for x in lost if x.holder.name == pairs[0].holder.name] if is_minor else pairs
        losses.append(
            Loss(pairs, saved.fate_of(telling), count, len(entry), other, when, saved.files)
        )
    return losses


def describe_losses(losses: Sequence[Loss]) -> tuple[str, str]:
    """Returns a title and a remedy."""
    subjects = list(dict.fromkeys(each.words for each in losses))
    subjects[5:] = [f"{len(subjects) - 5} more"] if subjects[6:] else subjects[5:]
    title = f"{joined_with_and(subjects)} did not come back"
    if misdirected := next((each for each in losses if each.loaded_into), None):
        title = f"`{misdirected.loaded_into}` is loaded and saved, but no longer trains"
    return title, " ".join(list(dict.fromkeys(each.advice for each in losses))[:8])


def name_in_words(holder: Holder) -> str:
    """A global generator has a description, where the others have a name in the job's code."""
    return holder.name if " " in holder.name else f"`{holder.name}`"


def _subject(pair: ValuePair) -> str:
    """Each table is a loss of its own."""
    return pair.name if pair.expected.role in ("table", "slot") else pair.holder.name


def _other_holder(lost: Sequence[ValuePair], entry: Moment) -> str | None:
    first = lost[0]
    if first.holder.purpose != "trained" or first.expected.role not in WEIGHT_ROLES:
        return None
    wanted = first.expected.key, first.expected.summary
    others = (x for x in values_of(entry[first.rank]) if x[0].purpose == "model")
    return next((holder.name for holder, x in others if (x.key, x.summary) == wanted), None)


def _changed_value(pair: ValuePair) -> str:
    before, after = pair.expected, pair.found
    if after and after.shown == before.shown:
        return f"{before.name} was {before.summary}, and is {after.summary}"
    return f"{before.name} was {before.shown}, and is {after.shown if after else 'absent'}"


def _changed_rows(pair: ValuePair) -> tuple[Kind, str]:
    before, after = rows_of(pair.expected), rows_of(pair.found)
    after = after if len(after) else before[:0]
    is_there = np.isin(before["key"], after["key"])
    keys: dict[tuple[Kind, str], Array] = {
        ("missing-rows", "are missing"): before["key"][~is_there],
        ("changed-bits", "differ"): before["key"][
            is_there & ~np.isin(before["digest"], after["digest"])
        ],
        ("extra-rows", "are new"): after["key"][~np.isin(after["key"], before["key"])],
    }
    found = [
        (kind, f"{_some_keys(own, len(before))} {words}")
        for (kind, words), own in keys.items()
        if len(own)
    ]
    if not found:
        return "misplaced-rows", _changed_value(pair)
    values = "" if pair.expected.is_keyed else f"; {_changed_value(pair)}"
    return found[0][0], joined_with_and([words for _, words in found]) + values


def _some_keys(keys: Array, count: int) -> str:
    shown = [
        repr(key_in_words(x) if isinstance(x, bytes) else x) for x in np.sort(keys)[:3].tolist()
    ]
    return f"{len(keys):,} of {plural(count, 'row')} (such as {', '.join(shown)})"


def _ranks_in_words(ranks: Sequence[int]) -> str:
    return f"rank{'s' if ranks[1:] else ''} {first_few(list(map(str, ranks)), 6)}"
