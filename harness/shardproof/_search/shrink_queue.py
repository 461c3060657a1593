"""Failing cases that wait to be shrunk and confirmed.

That takes as long as dozens of cases, so a failure that looks like one already reported must not
keep the search from the faults that it has yet to meet.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from shardproof._cases.case import Case
from shardproof._core.capabilities import Capabilities
from shardproof._findings.derive import symptom_of
from shardproof._shrinking.shrink import oddities
from shardproof._state.difference import Difference


@dataclass(eq=False)
class Failure:
    case: Case
    difference: Difference
    investigate: Callable[[], None]
    abandon: Callable[[], None]

    @property
    def look(self) -> str:
        symptom = symptom_of(self.difference)
        past = self.difference.setting.past
        return str(
            [symptom.get(name) for name in ("kind", "step", "error", "damage", "acknowledged")]
            + [past and (past.live, past.overtaken, bool(past.fault_rank))]
        )


class ShrinkQueue:
    def __init__(self, capabilities: Capabilities) -> None:
        self.waiting: list[Failure] = []
        self._capabilities = capabilities
        self._taken: Counter[str] = Counter()

    def add(self, failure: Failure) -> None:
        """Investigates it at once if the run has seen nothing like it."""
        self.waiting.append(failure)
        if not self._taken[failure.look]:
            self.investigate(failure)

    def in_turn(self) -> Iterator[Failure]:
        """The rarest symptoms first, and of those the plainest cases, which shrink fastest."""
        while self.waiting:
            yield min(
                self.waiting,
                key=lambda each: (self._taken[each.look], oddities(each.case, self._capabilities)),
            )

    def investigate(self, failure: Failure) -> None:
        self._taken[failure.look] += 1
        failure.investigate()
        self.waiting.remove(failure)  # Only now, so that an interrupted run still reports it.

    def abandon(self) -> None:
        while self.waiting:
            self.waiting.pop().abandon()
