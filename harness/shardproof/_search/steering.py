"""Learns which choices lead to library code that is worth another visit.

That is a statement in a function that has changed, or one with a branch that no case has taken. It
is put down to the rarest of the choices that all the cases which ran it have in common.
"""

from collections import Counter, deque

from shardproof._cases.case import Case
from shardproof._cases.choices import choices_of
from shardproof._play.history import Failed, Refused
from shardproof._search.library_code import CodeSpot, LibraryCode
from shardproof._search.outcome import Outcome

# Which of the last few cases have ended depends on the clock, and a seed's cases must not.
_CASES_BEHIND = 20
_WORTH_OF_A_CHANGE = 8  # Beside a branch that has not been taken.


class Steering:
    def __init__(self, code: LibraryCode | None) -> None:
        self._code = code
        self._planned: deque[Case] = deque()
        self._ended: dict[int, set[CodeSpot]] = {}  # By the identity of the case.
        self._cases_with: Counter[str] = Counter()
        self._runs: Counter[CodeSpot] = Counter()
        self._shared: dict[CodeSpot, set[str]] = {}
        self._promise: dict[str, float] = {}
        branches = (x for x in code.named if x.to is not None) if code else ()
        self._open = {each for each in branches if code and not code.why_unreached(each)}

    def weight_of(self, case: Case) -> float:
        """Says by how much to prefer the case. It is 1 if nothing speaks for it."""
        promise = sum(self._promise.get(each, 0) for each in sorted(choices_of(case)))
        return float((1 + promise) ** 0.5)

    def note_planned(self, case: Case) -> None:
        self._planned.append(case)
        if len(self._planned) > _CASES_BEHIND:
            earlier = self._planned.popleft()
            if reached := self._ended.pop(id(earlier), None):
                self._learn(choices_of(earlier), reached)

    def note_ended(self, case: Case, outcome: Outcome) -> None:
        """After an error, only the ranks that were quick enough have said what they ran."""
        history = outcome.cluster.history
        is_whole = not any(isinstance(each, Failed | Refused) for each in history.events)
        if self._code and outcome.is_decided and is_whole and any(x is case for x in self._planned):
            self._ended[id(case)] = self._code.reached(history.arcs)

    def _learn(self, choices: set[str], reached: set[CodeSpot]) -> None:
        assert self._code
        self._cases_with.update(choices)
        self._runs.update(reached)
        self._open -= reached
        for spot in (each for each in reached if each.to is None):
            self._shared[spot] = self._shared.get(spot, choices) & choices
        worth = Counter(branch._replace(to=None) for branch in self._open)
        worth.update(dict.fromkeys(self._code.near_changes, _WORTH_OF_A_CHANGE))
        self._promise = {}
        for spot in sorted(worth):
            if shared := self._shared.get(spot):
                rarest = min(shared, key=lambda each: (self._cases_with[each], each))
                share = worth[spot] / self._runs[spot] ** 2
                self._promise[rarest] = self._promise.get(rarest, 0) + share
