"""These strategies draw the keys of one table."""

import random
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, count, cycle
from typing import Any, TypeVar

from hypothesis import strategies as st

from shardproof._cases.case import KEY_RANGES
from shardproof._cases.steps import Key

T = TypeVar("T")

MANY_KEYS = 1000
# Every rank count up to 8 divides it, so its multiples all land on one rank.
_SAME_RANK_STRIDE = 840


def weighted(weights: Mapping[T, int]) -> st.SearchStrategy[T]:
    """Draws one of the dictionary's keys, each as often as its value says."""
    return _weighted(*(each for pair in weights.items() for each in pair))


@lru_cache(maxsize=1024, typed=True)  # Hypothesis takes longer to check a strategy than to draw.
def _weighted(*choices_and_weights: Any) -> st.SearchStrategy[Any]:
    pairs = zip(choices_and_weights[::2], choices_and_weights[1::2], strict=True)
    return st.sampled_from([choice for choice, weight in pairs for _ in range(weight)])


def key_sets(key_dtype: str, size: int, mixed: bool) -> st.SearchStrategy[Sequence[Key]]:
    """With `mixed`, integers are of all styles at once, and so reach every rank."""
    if key_dtype == "string":
        return _string_keys(size)
    return _integer_keys(KEY_RANGES[key_dtype], size, mixed)


def row_counts() -> st.SearchStrategy[int]:
    """Draws the size of a fixed table, which often has fewer rows than shards."""
    spans = weighted({range(1, 5): 4, range(5, 41): 5, range(250, 1100): 1})
    return spans.flatmap(st.sampled_from)


def row_numbers(rows: int, size: int) -> st.SearchStrategy[Sequence[Key]]:
    return st.integers(0, 2**32).map(lambda seed: random.Random(seed).sample(range(rows), size))


@st.composite
def key_counts(draw: st.DrawFn, buffer: int, ranks: int) -> int:
    style = draw(weighted({"few": 9, "none": 1, "one": 2, "buffer": 6, "many": 2}))
    if style == "buffer":
        # On either side of one buffer in all, or of one on each rank.
        shards = draw(st.sampled_from([1, ranks])) if buffer < MANY_KEYS else 1
        return buffer * shards + draw(st.sampled_from([-1, 0, 1]))
    if style == "many":
        # A system may move one row at a time when its buffer is small.
        return draw(st.sampled_from(range(2000, 5000))) if buffer >= MANY_KEYS else 3 * buffer + 1
    return {"none": 0, "one": 1, "few": draw(st.sampled_from(range(2, 41)))}[style]


@st.composite
def _integer_keys(draw: st.DrawFn, possible: range, size: int, mixed: bool) -> list[int]:
    styles = {"mixed": 4, "sequential": 1, "negative": 1, "hashed": 1, "extreme": 1, "one-rank": 1}
    style = "mixed" if mixed else draw(weighted(styles))
    # Drawn one by one, thousands of keys would exceed what Hypothesis allows a case.
    source = random.Random(draw(st.integers(0, 2**32)))
    start = draw(st.sampled_from([0, 1, 1001]))
    hashed = (source.randint(possible[0], possible[-1]) for _ in count())
    series: dict[str, Iterator[int]] = {
        "extreme": chain(_extremes(possible, source), hashed),
        "sequential": count(start),
        "negative": count(-1, -1),
        "hashed": hashed,
        "one-rank": count(start, _SAME_RANK_STRIDE),
    }
    blend = ["extreme", "extreme", "sequential", "extreme", "hashed", "negative"]
    names = cycle(blend if style == "mixed" else [style])
    keys: dict[int, None] = {}
    while len(keys) < size:
        keys[next(series[next(names)])] = None
    return source.sample(list(keys), size) if style == "mixed" else list(keys)


def _extremes(possible: range, source: random.Random) -> list[int]:
    """Gives the ends of the dtype, and the places where narrower integers and floats give out."""
    low, high = possible[0], possible[-1]
    powers = [sign * 2**power for power in (7, 8, 16, 24, 31, 32, 53) for sign in (1, -1)]
    edges = [power + step for power in powers for step in (-1, 0, 1) if power + step in possible]
    ends = [low, high, 0, -1, low + 1, high - 1]
    return source.sample(ends, len(ends)) + source.sample(edges, len(edges))


@st.composite
def _string_keys(draw: st.DrawFn, size: int) -> list[str]:
    source = random.Random(draw(st.integers(0, 2**32)))
    style = draw(weighted({"ids": 3, "hashes": 1, "awkward": 1, "any-length": 1}))
    if style == "ids":
        return [f"u{number}" for number in range(size)]
    if style == "hashes":
        return [source.randbytes(16).hex() for _ in range(size)]
    if style == "awkward":
        stems = source.sample(["", " ", "a\0", "é", "用户", "a/b\n", "A", "a"], 8)
        return [stems[number % 8] + (str(number) if number >= 8 else "") for number in range(size)]
    return [f"{number}:".ljust(source.randint(0, 80), "x") for number in range(size)]
