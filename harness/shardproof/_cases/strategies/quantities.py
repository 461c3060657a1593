"""These strategies draw counts, and favour the values at which software breaks.

Those are where a number gains a digit, and where it outgrows a narrower type.
"""

from collections.abc import Mapping

from hypothesis import strategies as st

from shardproof._cases.case import Age
from shardproof._cases.strategies.keys import weighted

FEW_RANKS = 8  # A job of more gets a tiny model, since each rank may need a gigabyte otherwise.
_MANY_RANKS = (9, 10, 11, 16, 17, 32, 33, 64)
_MORE_DIGITS = {"steps": (10, 100, 10**4, 10**6, 10**9), "saves": (10, 10, 100, 1000, 10**5)}
_WIDER_TYPES = {"steps": (2**15, 2**16, 2**24, 2**31, 2**32, 2**53), "saves": (2**8, 2**16, 2**31)}
_ROOM_TO_GO_ON = 1000  # A case has no more steps than this.


def rank_counts(most: int) -> st.SearchStrategy[int]:
    """Draws a rank count up to `most`. Small jobs cost less, so they come more often."""
    few = {count: max(1, min(3, 5 - count)) for count in range(1, min(most, FEW_RANKS) + 1)}
    return weighted(few) | many_ranks(most) if most > FEW_RANKS else weighted(few)


def many_ranks(most: int) -> st.SearchStrategy[int]:
    edges = [count for count in _MANY_RANKS if count < most]
    return st.sampled_from([most, most, *edges]) | st.sampled_from(range(FEW_RANKS + 1, most + 1))


def many_tables() -> st.SearchStrategy[int]:
    """Draws so many tables that numbered names gain a digit, and so sort in another order."""
    return weighted({11: 6, 12: 2, 17: 1})


@st.composite
def ages(draw: st.DrawFn, counters: Mapping[str, int]) -> Age | None:
    """Most jobs are old: each counter is about to pass a boundary, or has just passed one."""
    if not counters or draw(weighted({False: 4, True: 1})):
        return None
    counts = {}
    for name, most in counters.items():
        # The first save comes just before the new digit, and the second has it.
        values = [edge - 2 for edge in _MORE_DIGITS[name]]
        values += [edge - draw(st.sampled_from([0, 0, 2])) for edge in _WIDER_TYPES[name]]
        counts[name] = draw(st.sampled_from([0, *(x for x in values if x + _ROOM_TO_GO_ON < most)]))
    return Age(**counts) if any(counts.values()) else None
