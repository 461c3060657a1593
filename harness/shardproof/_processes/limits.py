"""Works out how long a call may take and how much memory ranks may use, from what was measured."""

import psutil

from shardproof._core.budget import Budget
from shardproof._core.cgroups import spare_bytes
from shardproof._core.errors import Undecided

START_SECONDS = 120
_USUAL_SECONDS = 30
_MARGIN = 5  # Times the longest that the call has taken.
# A user's code may take any time when it first runs, and building or tracing takes the longest.
_FIRST_CALL_SECONDS = 120
_FIRST_BUILD_SECONDS = 900
_BUILDING = ("build", "build_slots", "train")
_IMPATIENT_SECONDS = 5
_RESERVE_MEGABYTES = 512


def available_megabytes() -> int:
    return max(0, int(min([psutil.virtual_memory().available, *spare_bytes()])) >> 20)


class Limits:
    """All jobs of a run share one. A limit that the user gave is used as it is."""

    def __init__(
        self, hang_limit: float | None, memory_cap: int | None, is_own_code: bool, budget: Budget
    ) -> None:
        self.budget = budget
        # Once a hang is established, waiting out the full limit again would tell nothing new.
        self.is_impatient = False
        self.largest_rank_megabytes = 0
        available = available_megabytes()
        self._reserve = min(_RESERVE_MEGABYTES, available // 20)
        self.usable_megabytes = available - self._reserve  # By all ranks together.
        self._hang_limit = hang_limit
        self._memory_cap = memory_cap
        self._is_own_code = is_own_code
        self._longest: dict[str, float] = {}

    def note_call(self, method: str, seconds: float) -> None:
        self._longest = self._longest | {method: max(seconds, self._longest.get(method, 0))}

    def hang_seconds(self, method: str) -> float:
        if method == "join":  # A plain rank imports the system here.
            return max(START_SECONDS, self._hang_limit or 0)
        least = _USUAL_SECONDS
        if self._is_own_code and method not in self._longest:
            least = _FIRST_BUILD_SECONDS if method in _BUILDING else _FIRST_CALL_SECONDS
        limit = self._hang_limit or max(least, _MARGIN * self._expected(method))
        return min(limit, self._overdue_after(method)) if self.is_impatient else limit

    def must_stop(self, method: str, seconds: float) -> bool:
        """Says whether the budget ends a call. One that is overdue goes on: it may be a hang."""
        is_overdue = self.budget.has_finished_a_case and seconds > self._overdue_after(method)
        return self.budget.is_over and not is_overdue

    def check_memory(self, rank: int, megabytes: int) -> None:
        self.largest_rank_megabytes = max(self.largest_rank_megabytes, megabytes)
        if self._memory_cap is None:
            if available_megabytes() < self._reserve:
                raise Undecided(
                    f"the machine is out of memory: rank {rank} uses {megabytes} MB, and all ranks "
                    f"together had {self.usable_megabytes} MB. Lower --max-ranks or --jobs."
                )
        elif megabytes > self._memory_cap:
            raise Undecided(
                f"rank {rank} used {megabytes} MB, past the cap of {self._memory_cap} MB "
                "(--memory-cap)"
            )

    def _expected(self, method: str) -> float:
        """A call that has yet to be seen is expected to take as long as the longest other."""
        others = (seconds for name, seconds in self._longest.items() if name != "join")
        return self._longest.get(method) or max(others, default=0)

    def _overdue_after(self, method: str) -> float:
        return max(_IMPATIENT_SECONDS, 2 * self._expected(method))
