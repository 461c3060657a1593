"""Compares a resumed run with the run that saved, and sorts out which differences are losses.

Two moments must be equal even on a GPU: the job entering a step after it has saved, and a new job
entering its first step from that save. A difference there is a loss if the value is state for
certain, as a slot of the optimizer is. Others are only suspects. A generator that no step draws
from, or a model that never changes, may differ for innocent reasons. A suspect becomes a loss when
the batches or the later states show that it matters.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from shardproof._resume.watching.batches import BatchChange, first_other_batch
from shardproof._resume.watching.joining import UNJOINED, joined_moment
from shardproof._resume.watching.pairing import Place, ValuePair, pairs_of
from shardproof._resume.watching.timeline import Moment, Timeline


class Divergence(NamedTuple):
    step: int
    pairs: list[ValuePair]


@dataclass(frozen=True)
class Expectation:
    step: int  # The one with which the resumed run should begin.
    entry: Moment
    saver: Timeline  # Of the run that saved.
    fresh: Moment  # What the job has as it first starts.
    batches: Timeline  # Every step of a job that never stopped, as far as that is known.
    has_later_states: bool = True  # Whether `saver` went on as the resumed run should.
    is_at_exit: bool = False  # Whether `entry` is what the saver had as it exited.
    has_own_total: bool = False  # Whether the runs were given other totals of steps.

    @cached_property
    def changes(self) -> list[set[Place]]:
        """Returns what changed from each look at the saver to the next."""
        looks = [*self.saver.looks.values(), *([self.entry] if self.is_at_exit else [])]
        pairs = (pairs_of(later, earlier) for earlier, later in pairwise(looks))
        return [{x.place for x in each if x.found and x.differs} for each in pairs]


class Resumption:
    def __init__(
        self, expected: Expectation, resumed: Timeline, is_ignored: Callable[[str], bool]
    ) -> None:
        self.expected = expected
        self.resumed = resumed
        self.entry = resumed.moments[expected.step]
        self._is_ignored = is_ignored

    @cached_property
    def pairs(self) -> dict[int, list[ValuePair]]:
        """Returns them for each step at which both runs were looked at."""
        expected, looks = self.expected, self.resumed.looks
        later = expected.saver.looks if expected.has_later_states else {}
        moments = {expected.step: expected.entry}
        moments |= {k: v for k, v in later.items() if k > expected.step and k in looks}
        return {
            step: [x for x in pairs_of(moment, looks[step]) if not self._is_ignored(x.name)]
            for step, moment in moments.items()
        }

    @cached_property
    def at_entry(self) -> list[ValuePair]:
        """Returns all values that differ there, whether or not that is a loss."""
        differing = [each for each in self.pairs[self.expected.step] if each.differs]
        differing = [each for each in map(self._once_made, differing) if each.differs]
        return [each for each in differing if not self._is_only_placed_otherwise(each)]

    @cached_property
    def batch_change(self) -> BatchChange | None:
        return first_other_batch(self.expected.batches, self.resumed, self.expected.step)

    @cached_property
    def divergence(self) -> Divergence | None:
        """Returns the first later step with a new difference, and the values that have one."""
        entry = self._by_place[0]

        def is_new(pair: ValuePair) -> bool:
            at_entry = entry.get(pair.place)
            if at_entry and at_entry.partner:
                return not at_entry.differs
            return self.moves(pair)  # Otherwise it may be what each run's load has left behind.

        for step, pairs in list(self.pairs.items())[1:]:
            new = [each for each in pairs if each.found and each.differs and is_new(each)]
            if new := [x for x in new if not (x.expected.is_scratch or x.is_random)]:
                return Divergence(step, new)
        return None

    @cached_property
    def losses(self) -> list[ValuePair]:
        return [each for each in self.at_entry if self._is_loss(each)]

    @cached_property
    def suspects(self) -> list[ValuePair]:
        lost = {each.place for each in self.losses}
        return [x for x in self.at_entry if x.place not in lost and not x.expected.is_scratch]

    @cached_property
    def has_stalled(self) -> bool:
        """Tells whether most weights that should have changed stay as they were loaded."""
        if not self._by_place[1:]:
            return False
        first, last = self._by_place[0], self._by_place[-1]
        both = [(x, last[k]) for k, x in first.items() if k in last and not x.differs]
        both = [x for x in both if x[0].holder.purpose == "trained" and x[0].is_trained]
        changing = [(a, b) for a, b in both if a.expected.summary != b.expected.summary]
        stalled = [b for a, b in changing if b.found and b.found.summary == a.expected.summary]
        return bool(self.divergence) and 2 * len(stalled) > len(changing)

    @property
    def shows_training(self) -> bool:
        """Otherwise a job that starts afresh would have the expected state too."""
        return any(
            self._is_learnt(x) and x.differs
            for x in pairs_of(self.expected.entry, self.expected.fresh)
        )

    @property
    def has_no_saved_weight(self) -> bool:
        changed = self._changed_since_fresh
        own = [x for x in self.pairs[self.expected.step] if x.is_trained]
        own = [each for each in own if each.place in changed]
        return bool(own) and all(each.differs for each in own)

    @property
    def is_fresh(self) -> bool:
        pairs = pairs_of(self.entry, self.expected.fresh)
        return self.has_no_saved_weight and not any(self._is_learnt(x) and x.differs for x in pairs)

    def moves(self, pair: ValuePair) -> bool:
        """Tells whether the value changed at any time in the run that saved."""
        return any(pair.place in each for each in self.expected.changes)

    def _is_loss(self, pair: ValuePair) -> bool:
        value, expected = pair.expected, self.expected
        if pair.partner is None or (value.role == "hyperparameter" and not pair.found):
            return False
        # The next step would have drawn or set these first, so only a fresh value shows a loss.
        is_pending = expected.is_at_exit and value.role in ("random-state", "hyperparameter")
        if is_pending and not (self._is_as_fresh(pair) and self.moves(pair)):
            return False
        if pair.is_random:
            return self._is_lost_generator(pair)
        is_past_forward = value.role == "buffer" and self.entry[pair.rank].is_late
        if is_past_forward and (self.batch_change or expected.is_at_exit):
            return False
        if value.is_scratch:  # A buffer that is not saved may be a cache, or a running statistic.
            last = self._by_place[-1].get(pair.place) if self._by_place[1:] else None
            return value.role == "buffer" and self.moves(pair) and bool(last and last.differs)
        may_be_a_total = expected.has_own_total and value.role == "scheduler"
        is_certain = pair.holder.purpose not in ("model", "other") and not may_be_a_total
        return is_certain or self.moves(pair)

    def _is_lost_generator(self, pair: ValuePair) -> bool:
        """A data loader draws a seed in each epoch, whether or not it has a use for one."""
        is_shown_harmless = len(self.pairs) > 1 and not self.divergence
        if self.moves_in_each_step(pair):
            return not is_shown_harmless
        has_drawn_batches = self.batch_change and self.batch_change.how in ("order", "other")
        likelier = (x for x in self.at_entry if x.is_random and self.moves_in_each_step(x))
        return bool(has_drawn_batches) and self.moves(pair) and not any(likelier)

    def moves_in_each_step(self, pair: ValuePair) -> bool:
        changes = self.expected.changes
        return bool(changes) and all(pair.place in each for each in changes)

    def _is_only_placed_otherwise(self, pair: ValuePair) -> bool:
        if pair.place in self._taken_from_another_rank:
            return True
        is_shared = pair.expected.share or (pair.found and pair.found.share)
        return bool(is_shared) and pair.place[1:] in self._equal_when_joined

    def _once_made(self, pair: ValuePair) -> ValuePair:
        """A second optimizer may get its slots only in its own first step, and lose nothing."""
        if pair.found:
            return pair
        later = (x for pairs in self._by_place[1:] if (x := pairs.get(pair.place)) and x.found)
        first = next(later, None)
        return first if first and first.expected.summary == pair.expected.summary else pair

    def _is_as_fresh(self, pair: ValuePair) -> bool:
        return (pair.rank, pair.partner and pair.partner.name, pair.expected.key) in self._as_fresh

    @staticmethod
    def _is_learnt(pair: ValuePair) -> bool:
        is_slot = pair.expected.role in ("slot", "dense-slot", "counter")
        return is_slot or pair.is_trained

    @cached_property
    def _by_place(self) -> list[dict[Place, ValuePair]]:
        return [{each.place: each for each in pairs} for pairs in self.pairs.values()]

    @cached_property
    def _changed_since_fresh(self) -> set[Place]:
        return {x.place for x in pairs_of(self.expected.entry, self.expected.fresh) if x.differs}

    @cached_property
    def _as_fresh(self) -> set[Place]:
        return {x.place for x in pairs_of(self.entry, self.expected.fresh) if not x.differs}

    @cached_property
    def _taken_from_another_rank(self) -> set[Place]:
        """Ranks may each keep their own running statistics, and all resume with those of one."""
        local = [each for each in self.pairs[self.expected.step] if each.expected.is_local]
        held = {(*each.place[1:], each.expected.summary) for each in local}
        found = (each for each in local if each.differs and each.found)
        return {x.place for x in found if x.found and (*x.place[1:], x.found.summary) in held}

    @cached_property
    def _equal_when_joined(self) -> set[tuple[str, str]]:
        pairs = pairs_of(joined_moment(self.expected.entry), joined_moment(self.entry))
        return {x.place[1:] for x in pairs if not x.differs and x.expected.summary != UNJOINED}
