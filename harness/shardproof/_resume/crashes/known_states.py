"""Looks the state of a resumed job up among those that the job really had.

A value counts if it is state for certain, or if it changed as the job trained. Some of those differ
even after a resume from a complete save, for reasons that the earlier runs have shown to be
harmless or that the user has accepted. Those are excused here, since no crash is to blame for them.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import pairwise

from shardproof._resume.watching.batches import has_same_batches
from shardproof._resume.watching.pairing import Place, ValuePair, pairs_of, weights_differ
from shardproof._resume.watching.resumption import Expectation, Resumption
from shardproof._resume.watching.timeline import Moment, Timeline, values_of

BATCH: Place = (0, "", "the batch")
Differences = dict[Place, str]  # Each with the name of its holder.


class KnownStates:
    """Each `resumed` here is the timeline of one run, whose steps are numbered from 1."""

    def __init__(self, timeline: Timeline, is_ignored: Callable[[str], bool]) -> None:
        self.excused: set[Place] = set()
        self.timeline = timeline
        self.unseeded: set[Place] = set()  # What differs in any two runs from the start.
        self._looks = timeline.looks
        self._is_ignored = is_ignored
        self._expectations: dict[int, Expectation] = {}

    def continued(self, later: Timeline, is_repeatable: bool) -> "KnownStates":
        """Returns the states of a run that resumed from one of these."""
        last, own = max(later.looks, default=0), self.timeline.moments
        is_repeat = is_repeatable and last in self._looks
        is_repeat = is_repeat and not weights_differ(later.looks[last], self._looks[last])
        first = min(later.looks, default=self.timeline.last + 1)
        moments = {k: v for k, v in own.items() if k < first or is_repeat} | later.looks
        return self.of_another_run(Timeline(moments))

    def of_another_run(self, timeline: Timeline) -> "KnownStates":
        other = KnownStates(timeline, self._is_ignored)
        other.excused, other.unseeded = self.excused, self.unseeded
        other._counters, other._restless = self._counters, self._restless
        return other

    def step_of(self, resumed: Timeline, likely: Iterable[int]) -> tuple[int, Differences]:
        """Returns the step that has the fewest differences from its state, and those."""
        entry = resumed.looks[1]
        alike = (k for k, v in reversed(self._looks.items()) if not weights_differ(v, entry))
        found: dict[int, Differences] = {}
        for candidates in likely, alike, [1]:
            for step in (each for each in candidates if each in self._looks and each not in found):
                found[step] = self.differences(step, resumed)
                if not found[step]:
                    return step, {}
        step = min([each for each in found if each > 1] or [1], key=lambda each: len(found[each]))
        return step, found[step]

    def resumption(self, step: int, resumed: Timeline) -> Resumption:
        if step not in self._expectations:
            self._expectations[step] = Expectation(
                step, self._looks[step], self.timeline, self._looks[1], self.timeline, False
            )
        return Resumption(self._expectations[step], resumed.shifted(step - 1), self._is_ignored)

    def differences(self, step: int, resumed: Timeline) -> Differences:
        resumption = self.resumption(step, resumed)
        lost = {each.place for each in resumption.losses}
        found = {
            x.place: x.holder.name if x.holder.purpose != "variables" else x.expected.name
            for x in resumption.at_entry
            if x.place in lost or self._counts(x, resumption)
            if step > 1 or x.place not in self.unseeded or self._is_from_later(x)
        }
        if resumption.batch_change and (step > 1 or BATCH not in self.unseeded):
            found[BATCH] = "the batch"
        return {place: name for place, name in found.items() if place not in self.excused}

    def note_fresh(self, other: Timeline) -> None:
        """Takes another run from the start."""
        pairs = pairs_of(self._looks[1], other.looks[1])
        self.unseeded |= {each.place for each in pairs if each.differs}
        self.unseeded |= set() if has_same_batches(self.timeline, other) else {BATCH}

    def differences_from_next(self, resumed: Timeline, at_exit: Moment) -> Differences:
        """Compares it with the step after the last, which a job that saved and quit never entered.

        That state is unknown. But all that changes in every step must have changed once more.
        """
        last, entry = max(self._looks), resumed.looks[1]
        found = {}
        for pair in pairs_of(self._looks[last], entry):
            stride, value = self._counters.get(pair.place), pair.found
            if stride and value and value.summary != str(int(pair.expected.summary) + stride):
                found[pair.place] = pair.expected.name
            elif pair.place in self._restless and (not pair.differs or self._was_earlier(pair)):
                found[pair.place] = pair.holder.name
        batches = [x[0].batch and x[0].batch.digests for x in (*self._looks.values(), entry)]
        if batches[-1] and batches[-1] == batches[-2] and batches[0] != batches[1]:
            found[BATCH] = "the batch"
        if at_exit:
            expected = Expectation(
                1, at_exit, self.timeline, self._looks[1], Timeline(), False, is_at_exit=True
            )
            losses = Resumption(expected, resumed, self._is_ignored).losses
            found |= {each.place: each.holder.name for each in losses}
        return {place: name for place, name in found.items() if place not in self.excused}

    def _counts(self, pair: ValuePair, resumption: Resumption) -> bool:
        if pair.expected.is_scratch:
            return pair.place in self._counters and bool(pair.found)
        return bool(pair.partner) and resumption.moves(pair)

    def _is_from_later(self, pair: ValuePair) -> bool:
        """Tells whether a value that starts at random begins as it did in some later step."""
        later = (self._values(step).get(pair.place) for step in self._looks if step > 1)
        shown = {each[1] for each in later if each} - {pair.expected.shown}
        return bool(pair.found and pair.found.size and pair.found.shown in shown)

    def _was_earlier(self, pair: ValuePair) -> bool:
        earlier = (self._values(step).get(pair.place) for step in self._looks)
        is_array = bool(pair.found and (pair.found.size or pair.is_random))
        return is_array and any(x and pair.found and x[0] == pair.found.summary for x in earlier)

    def _values(self, step: int) -> dict[Place, tuple[str, str]]:
        return {
            (rank, holder.name, value.key): (value.summary, value.shown)
            for rank, own in self._looks[step].items()
            for holder, value in values_of(own)
        }

    @cached_property
    def _counters(self) -> dict[Place, int]:
        """Returns the script's whole numbers that grow alike in every step, and by how much."""
        strides: dict[Place, set[int | None]] = {}
        for pair in self._pairs_of_steps():
            if pair.holder.purpose == "variables":
                numbers = [pair.expected.summary, pair.found.summary if pair.found else ""]
                is_whole = all(each.isdecimal() for each in numbers)
                stride = int(numbers[0]) - int(numbers[1]) if is_whole else None
                strides.setdefault(pair.place, set()).add(stride)
        steady = {place: own.pop() for place, own in strides.items() if len(own) == 1}
        return {place: stride for place, stride in steady.items() if stride and stride > 0}

    @cached_property
    def _restless(self) -> set[Place]:
        """Returns the state that changes in every step."""
        pairs = [x for x in self._pairs_of_steps() if not x.expected.is_scratch]
        places = {each.place for each in pairs if each.expected.role != "hyperparameter"}
        return places - {each.place for each in pairs if not each.differs}

    def _pairs_of_steps(self) -> Iterator[ValuePair]:
        """The first step is left out, since a job may set its variables only after it."""
        for (step, earlier), (following, later) in pairwise(self._looks.items()):
            if following == step + 1 > 2:
                yield from pairs_of(later, earlier)
