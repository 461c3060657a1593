"""Failing cases that wait to be shrunk and confirmed.

That takes as long as dozens of cases, so a failure that looks like one already reported must not
keep the search from the faults that it has yet to meet.
"""

from collections import Counter
from dataclasses import dataclass

from shardproof._core.capabilities import Capabilities
from shardproof._ledger.derive import symptom_of
from shardproof._search.outcome import Outcome
from shardproof._search.shrinking.shrink import oddities


@dataclass(eq=False)
class Failure:
    outcome: Outcome
    may_shrink: bool

    @property
    def look(self) -> str:
        difference = self.outcome.new[0]
        symptom, past = symptom_of(difference), difference.setting.past
        return str(
            [symptom.get(name) for name in ("kind", "step", "error", "damage", "acknowledged")]
            + [past and (past.live, past.overtaken, bool(past.fault_rank))]
        )


class ShrinkQueue:
    def __init__(self, capabilities: Capabilities) -> None:
        self.waiting: list[Failure] = []
        self._capabilities = capabilities
        self._taken: Counter[str] = Counter()

    def has_taken_one_like(self, failure: Failure) -> bool:
        return bool(self._taken[failure.look])

    def note_taken(self, failure: Failure) -> None:
        self._taken[failure.look] += 1

    def most_promising(self) -> Failure:
        """The rarest symptoms first, and of those the plainest cases, which shrink fastest."""
        return min(
            self.waiting,
            key=lambda x: (self._taken[x.look], oddities(x.outcome.case, self._capabilities)),
        )
