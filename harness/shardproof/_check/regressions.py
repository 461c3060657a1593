"""Works out which of a candidate's losses its base does not have, without any ledger.

Both sides have played the same case, so a loss is the same on both if the same row is wrong at the
same step and has the same bytes. Anything else that the candidate loses is worse, even a row that
the base gets wrong in another way. That rule needs three additions to avoid false alarms.

- **The sides may train to other values,** as two releases can. A wrong row is then the same if it
  came from the same save and key on both, or else if it is the same row and wrong in the same way.
- **The sides may not have had the same task.** The base may have failed at an earlier step, have
  had the row on another rank, or have had another byte damaged. Nothing then follows from the
  comparison, and the loss is `unlike`. The caller looks for a smaller case that settles it.
- **A side may not repeat itself,** as in a race. So each side may have several plays. A loss is the
  same if any play of the base has it. Where the plays of the base differ from one another, a loss
  counts only if every play of the candidate has it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from shardproof._check.difference import Difference, InBase
from shardproof._check.losses import Losses, Spot, When, WrongValue
from shardproof._check.snapshots import examples_of

UNSETTLED: tuple[InBase, ...] = ("fails", "unlike", "unreached")


def worse_than_base(
    candidate: Losses, bases: Sequence[Losses], candidates: Sequence[Losses] = ()
) -> list[Difference]:
    """Returns the candidate's differences, cut down to the rows that no play of the base shares.

    Each says in `in_base` what the base does. `candidates` are all the candidate's plays.
    """
    pairs = [_Sides(candidate, base) for base in bases]

    @cache
    def base_varies(when: When) -> bool:
        first, *others = (base.values_at(when) for base in bases)
        return any(each != first for each in others)

    worse = defaultdict[tuple[int, InBase], list[Spot]](list)
    for spot, loss in candidate.by_spot.items():
        standings = [each.standing(spot, loss) for each in pairs] or ["unreached"]
        in_all = (each.by_spot.get(spot) for each in candidates)
        is_steady = all(each and each.value == loss.value for each in in_all)
        if None not in standings and (is_steady or not (bases and base_varies(spot.when))):
            assert standings[0]
            worse[id(loss.difference), standings[0]].append(spot)
    found = [_cut_down(candidate, spots, in_base) for (_, in_base), spots in worse.items()]
    return sorted(found, key=lambda each: each.in_base in UNSETTLED)


class _Sides:
    """Compares one play of the candidate with one of the base."""

    def __init__(self, own: Losses, base: Losses) -> None:
        self._own, self._base = own, base
        only_in_base = (spot.when.step for spot in base.by_spot if spot not in own.by_spot)
        # From this step on, the base has lost something that the candidate still has.
        self._first_gain = min(only_in_base, default=None)
        self._at_step = cache(self._standing_of_step)
        self._trained_alike = cache(self._have_equal_saves)

    def standing(self, spot: Spot, loss: WrongValue) -> InBase | None:
        """Returns None if the base has the same loss."""
        other = self._base.by_spot.get(spot)
        if other and self._is_same(spot, loss, other):
            return None
        standing = self._at_step(spot.when)
        if standing == "right" and self._was_saved_elsewhere(spot):
            return "unlike"
        return "other-value" if standing == "right" and other else standing

    def _is_same(self, spot: Spot, loss: WrongValue, other: WrongValue) -> bool:
        if loss.value == other.value or (loss.value, other.value) == ("crash", "hang"):
            return True
        if not (isinstance(loss.value, bytes) and isinstance(other.value, bytes)):
            return False
        own, base = self._own.origins(loss.value), self._base.origins(other.value)
        if own or base:
            return bool(own & base)
        is_alike = loss.wanted == other.wanted and self._trained_alike(spot.when)
        return not is_alike and loss.difference.holds == other.difference.holds

    def _standing_of_step(self, when: When) -> InBase | None:
        own, base = self._own, self._base
        if when not in base.reached and base.failures:
            return "unreached"
        if when in base.failures:
            return "fails"
        damage = max(_earlier(own.damage, when), default=None)
        is_damaged_alike = damage is None or own.damage[damage] == base.damage.get(damage)
        is_interrupted_alike = all(
            own.interruptions[x] == base.interruptions.get(x)
            for x in _earlier(own.interruptions, when)
        )
        # Under another fault, which rows it strikes says nothing about the build.
        if when in base.steps and not (is_damaged_alike and is_interrupted_alike):
            return None
        fell_back_alike = own.jobs[when] <= max(1, base.jobs[when]) and all(
            own.jobs[x] == base.jobs[x] for x in _earlier(own.jobs, when)
        )
        has_gained = self._first_gain is not None and self._first_gain < when.step
        return "right" if is_damaged_alike and fell_back_alike and not has_gained else "unlike"

    def _have_equal_saves(self, when: When) -> bool:
        own, base = self._own.states, self._base.states
        return all(x in base and own[x].parts == base[x].parts for x in _earlier(own, when))

    def _was_saved_elsewhere(self, spot: Spot) -> bool:
        """A bug that strikes one rank's rows takes other rows if the keys are dealt otherwise."""

        def ranks(side: Losses, when: When) -> list[int]:
            contents = side.states[when].parts.get(spot.part) if spot.part else None
            return [copy.rank for copy in contents.copies.get(spot.key, [])] if contents else []

        for when in _earlier(self._own.states, spot.when):
            if when in self._base.states:
                own, base = ranks(self._own, when), ranks(self._base, when)
                if own and base and own != base:
                    return True
        return False


def _earlier(whens: Iterable[When], than: When) -> Iterator[When]:
    return (each for each in whens if each.play == than.play and each.step < than.step)


def _cut_down(candidate: Losses, spots: list[Spot], in_base: InBase) -> Difference:
    difference = candidate.by_spot[spots[0]].difference
    keys = list(dict.fromkeys(spot.key for spot in spots))
    changes: dict[str, object] = {"in_base": in_base}
    wanted, found = difference.evidence.wanted, difference.evidence.found
    if wanted and found and len(keys) < len(difference.keys):
        changes |= {
            "keys": keys,
            "count": len(keys),
            "problem": re.sub(r"^\d+", str(len(keys)), difference.problem),
            "examples": examples_of(keys, wanted, found),
            "groups": [],
            "picture": None,
        }
    return difference.model_copy(update=changes)
