"""Estimates how long a case will take, and how many can run at once."""

from collections import defaultdict
from statistics import median

from shardproof._cases.case import Case
from shardproof._cases.strategies.novelty import cost

# The largest built-in cases fill a buffer of 2 GiB on each of two ranks.
_LEAST_MEGABYTES_A_CASE = 5000
_MOST_JOBS = 8  # The driver draws and compares on one core, so more would wait for it.


class Pace:
    def __init__(self) -> None:
        self._rates: defaultdict[str, list[float]] = defaultdict(list)

    def note(self, case: Case, seconds: float) -> None:
        self._rates[case.suite].append(seconds / cost(case))

    def estimate(self, case: Case) -> float:
        """From its suite's cases so far, or else from all. Before the first, it is 0."""
        rates = self._rates.get(case.suite) or [x for y in list(self._rates.values()) for x in y]
        return cost(case) * median(rates) if rates else 0


def usual_jobs(cores: int, megabytes: int, megabytes_a_case: int) -> int:
    """A case keeps about two cores busy, but leaves gaps that a second one fills."""
    for_cores = min(cores, max(2, cores // 2), _MOST_JOBS)
    return max(1, min(for_cores, megabytes // max(megabytes_a_case, _LEAST_MEGABYTES_A_CASE)))
