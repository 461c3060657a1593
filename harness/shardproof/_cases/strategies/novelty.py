"""Prefers cases that bring together choices which have not yet been seen to work together.

Most faults need one or two particular choices, so covering pairs finds them sooner than chance.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from shardproof._cases.case import Case
from shardproof._cases.choices import pairs_of
from shardproof._cases.steps import Save
from shardproof._cases.support import options_of, save_path_of
from shardproof._core.capabilities import Capabilities, fits

_JOB_OVERHEAD = 2  # Starting a job costs about as much as two of its ranks.
_USUAL_TABLES = 3
_KNOWN_EVERY = 8  # One choice in so many may be a case that is expected to meet a known finding.


class Novelty:
    def __init__(
        self,
        capabilities: Capabilities,
        held_before: Mapping[str, int] | None = None,
        meets_known: Callable[[Case], bool] = lambda _: False,
        on_drawn: Callable[[set[str]], None] = lambda _: None,
        weight_of: Callable[[Case], float] = lambda _: 1,
    ) -> None:
        """`held_before` says in how many cases of earlier runs each pair has held.

        `on_drawn` is told the pairs of all candidates, chosen or not. `weight_of` says how much
        more a case is worth for the library's code that it is likely to run.
        """
        self.covered = Counter(held_before)
        self._on_drawn = on_drawn
        self._capabilities = capabilities
        self._meets_known = meets_known
        self._weight_of = weight_of
        self._choices = 0

    def count_as_tried(self, cases: Iterable[Case]) -> None:
        self.covered.update(pair for case in cases for pair in pairs_of(case))

    def choose(self, candidates: Iterable[Case]) -> Case:
        """Picks the case with the most new pairs for its cost."""
        self._choices += 1
        wants_known = self._choices % _KNOWN_EVERY == 0
        rated = [(case, pairs_of(case), self._meets_known(case)) for case in candidates]
        case, pairs, is_known = max(
            rated, key=lambda x: (x[2] == wants_known, self._worth(x[0], x[1]))
        )
        self._on_drawn(set[str]().union(*(each[1] for each in rated)))
        self.covered.update(() if is_known else pairs)
        return case

    def _worth(self, case: Case, pairs: set[str]) -> float:
        """Once every pair has been tried, those that were tried least still count for most."""
        novelty = math.fsum(1 / (1 + self.covered[pair]) ** 3 for pair in pairs)
        return novelty * self._weight_of(case) / cost(case, self._capabilities)


def cost(case: Case, capabilities: Capabilities | None = None) -> int:
    """Estimates a case's cost. A measurement would make a seed's cases differ from run to run."""
    of_rank = max(1, len(case.model.tables) // _USUAL_TABLES)
    total = sum(_JOB_OVERHEAD + ranks * of_rank for ranks in case.rank_counts)
    if capabilities and capabilities.slow_saves:
        options = options_of(case, capabilities)
        for save in (step for step in case.steps if isinstance(step, Save)):
            chosen = {**options, "save_path": save_path_of(save, case, capabilities)}
            jobs = sum(extra for when, extra in capabilities.slow_saves if fits(when, chosen))
            total += jobs * (_JOB_OVERHEAD + 1)
    return total
