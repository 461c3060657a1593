"""Hypothesis strategies for the pieces that the suites build their cases from."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np
from hypothesis import strategies as st

from shardproof._cases.case import KEY_RANGES, Case, Model, Plant, Save, Step, Table, Train
from shardproof._systems.definition import System

T = TypeVar("T")
Feed = Literal["first", "split", "all"]

_ORDINARY_NAMES = ("user", "item", "context")
_AWKWARD_NAMES = (
    "user_id",
    "user-id",
    "UserEmbedding",
    "item.category",
    "tower/item",
    "wide/cross/0",
    "user id",
    "city:hashed",
    "ids[0]",
    "age+gender",
    "clicks(7d)",
    "用户",
    "catégorie",
    "7",
    "keys",
    "optimizer",
    "embedding_of_" + "recently_viewed_" * 3 + "items",
    "_X_".join(f"user_profile_feature_{number}" for number in range(5)),
)
# Ways to name a second table so that it is easily confused with the first.
_LOOKALIKES = ("{}_1", "{}2", "{}-v2", "{}/m", "old_{}")
_PREFIXES = ("checkpoints/ckpt", "run-7/model", "out/v1.2/ckpt")
# Every rank count up to 8 divides it, so its multiples all land on one rank.
_SAME_RANK_STRIDE = 840
_MANY_KEYS = 1000


@dataclass(frozen=True)
class Space:
    """What may be drawn. A run's opening cases fix some of it."""

    system: System
    suite: str
    max_ranks: int
    first_ranks: tuple[int, ...] = ()
    wide: bool = False

    @property
    def is_opening(self) -> bool:
        """An opening case has ordinary names and enough keys, so that its rank pair is tested."""
        return bool(self.first_ranks)


@dataclass(frozen=True)
class Plan:
    """A model, its jobs' rank counts, and the keys that its steps may use."""

    space: Space
    ranks: list[int]
    model: Model
    keys: dict[str, list[int]]
    planted: dict[str, list[int]]
    save: Save

    def case(self, steps: Sequence[Step]) -> Case:
        system, suite = self.space.system.name, self.space.suite
        return Case(system=system, suite=suite, model=self.model, steps=list(steps))


def _weighted(weights: dict[T, int]) -> st.SearchStrategy[T]:
    return st.sampled_from([choice for choice, weight in weights.items() for _ in range(weight)])


@st.composite
def plans(draw: st.DrawFn, space: Space, jobs: int) -> Plan:
    offers = space.system.capabilities
    wide = space.wide or (not space.is_opening and draw(_weighted({False: 39, True: 1})))
    most_ranks = min(2, space.max_ranks) if wide else space.max_ranks
    # A job's cost grows with its ranks, so small jobs come more often.
    counts = _weighted({count: max(1, min(3, 5 - count)) for count in range(1, most_ranks + 1)})
    drawn = [draw(counts) for _ in range(jobs)]
    ranks = [*space.first_ranks, *drawn][:jobs]
    options = {name: draw(st.sampled_from(choices)) for name, choices in offers.options.items()}
    buffer = int(options[offers.buffer_option]) if offers.buffer_option else _MANY_KEYS
    if space.is_opening and offers.buffer_option:
        buffer = options[offers.buffer_option] = int(offers.options[offers.buffer_option][0])
    count = 1 if wide else draw(_weighted({1: 3, 2: 2, 3: 1}))
    names = _ORDINARY_NAMES[:count] if space.is_opening else draw(_names(count))
    tables = [draw(_tables(space, name, wide)) for name in names]
    keys, planted = {}, {}
    for table in tables:
        size = 24 if space.is_opening else draw(_key_counts(buffer, ranks[0]))
        pool = draw(_key_sets(KEY_RANGES[table.key_dtype], size, spread=space.is_opening))
        spare = min(len(pool) // 2, 8 if space.is_opening else draw(st.sampled_from([0, 8, 16])))
        planted[table.name], keys[table.name] = pool[:spare], pool[spare:]
    optimizer = draw(st.sampled_from(list(offers.optimizers)))
    model = Model(tables=tables, optimizer=optimizer, options=options)
    return Plan(space, ranks, model, keys, planted, Save(to=draw(st.sampled_from(_PREFIXES))))


@st.composite
def filling(draw: st.DrawFn, plan: Plan, hold_back: bool = False) -> list[Step]:
    """Steps that fill the tables. With `hold_back`, some keys stay new for later training."""
    keys = {
        name: pool[: len(pool) - len(pool) // 4] if hold_back else pool
        for name, pool in plan.keys.items()
    }
    steps: list[Step] = [Plant(keys=plan.planted)] if any(plan.planted.values()) else []
    steps.append(Train(keys=keys, feed=draw(_feeds())))
    return steps + [draw(_train_steps(keys)) for _ in range(draw(st.integers(0, 2)))]


def training(plan: Plan) -> st.SearchStrategy[list[Train]]:
    return st.lists(_train_steps(plan.keys), min_size=1, max_size=2)


def probes(plan: Plan) -> st.SearchStrategy[list[Train]]:
    """Training whose result does not depend on the rank count."""
    one_key = {
        name: st.lists(st.sampled_from(pool), min_size=1, max_size=1)
        for name, pool in plan.keys.items()
        if pool
    }
    return st.lists(st.builds(Train, keys=st.fixed_dictionaries(one_key)), min_size=2, max_size=4)


def slot_orders() -> st.SearchStrategy[Literal["before", "after"]]:
    return st.sampled_from(["before", "after"])


def _feeds() -> st.SearchStrategy[Feed]:
    return st.sampled_from(["first", "split", "all"])


@st.composite
def _train_steps(draw: st.DrawFn, pools: dict[str, list[int]]) -> Train:
    keys = {}
    for name, pool in pools.items():
        keys[name] = pool[:: -draw(st.sampled_from([1, 2, 3]))]
        keys[name] += keys[name][: draw(st.sampled_from([0, 2]))]  # Real batches repeat keys.
    return Train(keys=keys, feed=draw(_feeds()))


@st.composite
def _names(draw: st.DrawFn, count: int) -> list[str]:
    names: list[str] = []
    for ordinary in _ORDINARY_NAMES[:count]:
        choices = [st.just(ordinary), st.sampled_from(_AWKWARD_NAMES)]
        if names:
            first = names[0]
            flattened = "".join(letter if letter.isalnum() else "_" for letter in first)
            twins = [pattern.format(first) for pattern in _LOOKALIKES]
            choices.append(st.sampled_from([*twins, first.swapcase(), flattened]))
        names.append(draw(st.one_of(choices).filter(lambda name: name not in names)))
    return names


@st.composite
def _tables(draw: st.DrawFn, space: Space, name: str, wide: bool) -> Table:
    offers = space.system.capabilities
    narrowest = 101 if wide else 1
    key_dtype, dtype = draw(
        st.sampled_from(
            [
                (key_dtype, dtype)
                for key_dtype, dtypes in offers.row_dtypes.items()
                for dtype in dtypes
                if narrowest * np.dtype(dtype).itemsize <= offers.widest_row_bytes
            ]
        )
    )
    widest = offers.widest_row_bytes // np.dtype(dtype).itemsize
    small = _weighted({1: 4, 2: 4, 3: 4, 4: 4, 5: 2, 7: 1, 8: 2, 9: 1, 16: 1, 17: 1, 32: 1})
    dim = draw(st.sampled_from(range(narrowest, widest + 1)) if wide else small)
    return Table.model_validate({"name": name, "key_dtype": key_dtype, "dtype": dtype, "dim": dim})


@st.composite
def _key_counts(draw: st.DrawFn, buffer: int, ranks: int) -> int:
    style = draw(_weighted({"few": 9, "none": 1, "one": 2, "buffer": 6, "many": 2}))
    if style == "buffer":
        # On either side of one buffer in all, or of one on each rank.
        shards = draw(st.sampled_from([1, ranks])) if buffer < _MANY_KEYS else 1
        return buffer * shards + draw(st.sampled_from([-1, 0, 1]))
    if style == "many":
        # A system may move one row at a time when its buffer is small.
        return draw(st.sampled_from(range(2000, 5000))) if buffer >= _MANY_KEYS else 3 * buffer + 1
    return {"none": 0, "one": 1, "few": draw(st.sampled_from(range(2, 41)))}[style]


@st.composite
def _key_sets(draw: st.DrawFn, possible: range, size: int, spread: bool) -> list[int]:
    low, high = possible[0], possible[-1]
    styles = ["sequential", "negative", "hashed", "extreme"] + ["one-rank"] * (not spread)
    style = draw(st.sampled_from(styles))
    # Drawn one by one, thousands of keys would exceed what Hypothesis allows a case.
    source = random.Random(draw(st.integers(0, 2**32)))
    start = draw(st.sampled_from([0, 1, 1001]))
    if style == "sequential":
        return list(range(start, start + size))
    if style == "negative":
        return list(range(-1, -1 - size, -1))
    if style == "one-rank":
        return [start + _SAME_RANK_STRIDE * index for index in range(size)]
    keys: dict[int, None] = {}
    if style == "extreme":
        # The ends of the dtype, and the places where narrower integers and floats give out.
        powers = [sign * 2**power for power in (7, 8, 16, 24, 31, 32, 53) for sign in (1, -1)]
        edges = [power + step for power in powers for step in (-1, 0, 1)]
        ends = [low, high, 0, -1, low + 1, high - 1]
        in_turn = source.sample(ends, len(ends)) + source.sample(edges, len(edges))
        keys = dict.fromkeys(key for key in in_turn if key in possible)
    while len(keys) < size:
        keys[source.randint(low, high)] = None
    return source.sample(list(keys)[:size], size)
