"""These strategies draw the pieces that the suites build their cases from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hypothesis import strategies as st

from shardproof._cases.case import Age, Case, Model, Table
from shardproof._cases.order import is_a_line
from shardproof._cases.steps import Key, Plant, Save, Step
from shardproof._cases.strategies.keys import (
    MANY_KEYS,
    key_counts,
    key_sets,
    row_counts,
    row_numbers,
    weighted,
)
from shardproof._cases.strategies.provenance import marked_as_drawn
from shardproof._cases.strategies.quantities import (
    FEW_RANKS,
    ages,
    many_ranks,
    many_tables,
    rank_counts,
)
from shardproof._cases.strategies.space import Space, current_space
from shardproof._cases.support import trains_alike_at_any_size
from shardproof._core.capabilities import Capabilities, Option, OptionValue, fits
from shardproof._state.dtypes import cell_size, is_float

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
_OPENING_NAMES = ("item.category", "catégorie", "feature9", "feature10")
# Ways to name a second table so that it is easily confused with the first.
_LOOKALIKES = ("{}_1", "{}2", "{}-v2", "{}/m", "old_{}")
_PREFIXES = ("checkpoints/ckpt", "run-7/model", "out/v1.2/ckpt")
_WIDEST_DIM = 512
_LONG_TABLE = range(4200, 9000)  # More rows than the usual buffers hold.
_KEYS_OF_MANY_TABLES = 8
_ORDINARY_ROWS = 29  # A prime, so that shards are uneven.


@dataclass(frozen=True)
class Plan:
    """Holds a model, the rank counts of its jobs, and the keys that its steps may use."""

    space: Space
    ranks: list[int]
    """One rank count for each job."""
    model: Model
    """The tables, the optimizer and the system's options."""
    keys: dict[str, list[Key]]
    """For each table, the keys that may be trained."""
    planted: dict[str, list[Key]]
    save: Save
    """A step that saves, under a drawn prefix."""
    most_ranks: int
    """The most ranks that a further job should have."""
    age: Age | None = None
    """How many steps and saves the first job counts as done."""

    @property
    def can_probe(self) -> bool:
        """Says whether `probes` train alike at any rank count.

        Your own model has its own batches.
        """
        return trains_alike_at_any_size(self.model, self.space.capabilities)

    @property
    def planting(self) -> list[Step]:
        return [Plant(keys=self.planted)] if any(self.planted.values()) else []

    def case(self, steps: Sequence[Step]) -> Case:
        """Makes a case of these steps, with the plan's model."""
        return Case(
            system=self.space.system,
            suite=self.space.suite,
            environments=self.space.environments,
            history=None if is_a_line(steps) else True,
            age=self.age,
            model=self.model,
            steps=list(steps),
        )


@st.composite
def plans(draw: st.DrawFn, jobs: int = 2, mostly_ordinary: bool = False) -> Plan:
    """Draws a model, its keys, and a rank count for each of `jobs` jobs.

    With `mostly_ordinary`, five models in six are small and plain. Use it if the time should go to
    what happens around the model.
    """
    space = current_space()
    capabilities = space.capabilities
    has_many_ranks = space.max_ranks > FEW_RANKS and (
        space.many_ranks or (not space.is_opening and draw(weighted({False: 5, True: 1})))
    )
    ordinary = space.is_opening or (mostly_ordinary and draw(weighted({True: 5, False: 1})))
    ordinary |= has_many_ranks
    wide = space.wide or (not ordinary and draw(weighted({False: 29, True: 1})))
    most_ranks = (
        space.max_ranks if has_many_ranks else min(2 if wide else FEW_RANKS, space.max_ranks)
    )
    ranks = [*space.first_ranks, *(draw(rank_counts(most_ranks)) for _ in range(jobs))][:jobs]
    if has_many_ranks and not space.is_opening:
        ranks[draw(st.sampled_from(range(jobs)))] = draw(many_ranks(most_ranks))
    optimizers = [
        name
        for name in capabilities.optimizers
        if not capabilities.excludes({**capabilities.fixed_options, "optimizer": name})
    ]
    optimizer = draw(st.sampled_from(optimizers))
    options = draw(_options(space, optimizer, ordinary))
    chosen = {**options, "optimizer": optimizer}
    most_ranks = min(most_ranks, capabilities.most_ranks_with(options))
    ranks = [min(each, capabilities.most_ranks_with(options)) for each in ranks]
    # A table costs far less than a job, so most cases have several.
    count = 3 if space.is_opening else draw(weighted({1: 3, 2: 3, 3: 6, 0: not ordinary}))
    if ordinary and (mostly_ordinary or has_many_ranks):
        count = draw(weighted({1: 3, 2: 1}))
    count = 1 if wide or space.long else 0 if space.many_tables else count
    names = draw(_all_names(space, options, count, ordinary))[: capabilities.most_tables]
    is_tiny = has_many_ranks or not count
    tables = [Table.model_validate(each) for each in capabilities.own_tables or ()]
    tables = tables or [
        draw(_tables(space, chosen, name, wide, ordinary, is_tiny)) for name in names
    ]
    buffer = int(options.get(capabilities.buffer_option or "", MANY_KEYS))
    keys, planted = {}, {}
    for table in tables:
        size = 96 if space.is_opening else 24 if ordinary else draw(key_counts(buffer, ranks[0]))
        size = 8 * max(ranks) if has_many_ranks else size if count else _KEYS_OF_MANY_TABLES
        size = draw(st.sampled_from(_LONG_TABLE)) if space.long else size
        if table.rows:
            size = min(size, table.rows)
            pool = list(draw(row_numbers(table.rows, size)))
        else:
            pool = list(draw(key_sets(table.key_dtype, size, mixed=ordinary)))
        spare = min(size // 2, 8 if ordinary else draw(st.sampled_from([0, 8, 16])))
        spare = 0 if capabilities.own_tables else spare  # The user's batches could train a NaN.
        spare = 0 if fits(capabilities.admits_keys, options) else spare
        spare = spare if is_float(table.dtype) else size
        planted[table.name], keys[table.name] = pool[:spare], pool[spare:]
    model = marked_as_drawn(Model(tables=tables, optimizer=optimizer, options=options))
    age = draw(ages(capabilities.counters))
    return Plan(space, ranks, model, keys, planted, draw(saves()), most_ranks, age)


def saves() -> st.SearchStrategy[Save]:
    """Draws a step that saves under one of a few prefixes."""
    return st.builds(Save, to=st.sampled_from(_PREFIXES))


@st.composite
def _all_names(
    draw: st.DrawFn, space: Space, options: Mapping[str, OptionValue], count: int, ordinary: bool
) -> list[str]:
    """A count of 0 stands for many."""
    capabilities = space.capabilities
    if not count:
        names = [f"feature{number}" for number in range(draw(many_tables()))]
        if space.many_tables:  # One opening case has most kinds of name.
            names = ["user", *_lookalikes("user", capabilities, options), *_OPENING_NAMES]
        return [x for x in names if capabilities.accepts_name(x, options)] or ["user"]
    count = min(count, capabilities.most_tables)
    return list(_ORDINARY_NAMES[:count] if ordinary else draw(_names(count, capabilities, options)))


@st.composite
def _names(
    draw: st.DrawFn, count: int, capabilities: Capabilities, options: Mapping[str, OptionValue]
) -> list[str]:
    awkward = [name for name in _AWKWARD_NAMES if capabilities.accepts_name(name, options)]
    names: list[str] = []
    for ordinary in _ORDINARY_NAMES[:count]:
        unusual = [st.sampled_from(awkward)]
        if names:
            unusual.append(st.sampled_from(_lookalikes(names[0], capabilities, options)))
        # The opening cases and most histories have ordinary names already.
        is_ordinary = draw(weighted({True: 1, False: 4}))
        choices = st.just(ordinary) if is_ordinary else st.one_of(unusual)
        names.append(draw(choices.filter(lambda name: name not in names)))
    return names


def _lookalikes(
    name: str, capabilities: Capabilities, options: Mapping[str, OptionValue]
) -> list[str]:
    flattened = "".join(letter if letter.isalnum() else "_" for letter in name)
    twins = [*(pattern.format(name) for pattern in _LOOKALIKES), name.swapcase(), flattened]
    return [each for each in twins if each != name and capabilities.accepts_name(each, options)]


@st.composite
def _options(
    draw: st.DrawFn, space: Space, optimizer: str, ordinary: bool
) -> dict[str, OptionValue]:
    options: dict[str, OptionValue] = {}
    for name, option in space.capabilities.options.items():
        if fits(option.when, options):
            allowed = {
                value: _weight(weight, option, space, ordinary)
                for value, weight in option.weights.items()
                if not space.excludes({**options, name: value, "optimizer": optimizer})
            }
            fixed = space.is_opening or (ordinary and name != "save_path")
            fixed = fixed and not option.is_everyday
            options[name] = next(iter(allowed)) if fixed else draw(weighted(allowed))
    return options


def _weight(usual: int, option: Option, space: Space, ordinary: bool) -> int:
    if option.is_everyday:  # The few opening cases should try all its values between them.
        return min(usual, 1) if space.is_opening else usual
    return usual**2 if ordinary else usual  # The cheap paths, more often still.


@st.composite
def _tables(
    draw: st.DrawFn,
    space: Space,
    chosen: Mapping[str, OptionValue],
    name: str,
    wide: bool,
    ordinary: bool,
    is_tiny: bool,
) -> Table:
    capabilities = space.capabilities
    row_bytes = next(limit for choices, limit in capabilities.widest_rows if fits(choices, chosen))
    narrowest = 100 + capabilities.dim_step if wide else 1
    # Only floats have slots to check.
    dtypes = {
        (key_dtype, dtype): 12 if dtype == capabilities.usual_dtype else 3 if is_float(dtype) else 1
        for key_dtype, row_dtypes in capabilities.row_dtypes.items()
        for dtype in row_dtypes
        if narrowest * cell_size(dtype) <= row_bytes
        and not capabilities.excludes({**chosen, "key_dtype": key_dtype, "dtype": dtype})
        and not (ordinary and "string" in (key_dtype, dtype))
    }
    key_dtype, dtype = draw(weighted(dtypes))
    widest = min(_WIDEST_DIM, row_bytes // cell_size(dtype))
    small = weighted({1: 4, 2: 4, 3: 4, 4: 4, 5: 2, 7: 1, 8: 2, 9: 1, 16: 1, 17: 1, 32: 1})
    if space.long or is_tiny or (ordinary and not space.is_opening):
        small = st.sampled_from([1, 2, 3])
    dim = draw(st.sampled_from(range(narrowest, widest + 1)) if wide else small)
    dim = dim - dim % capabilities.dim_step if wide else dim * capabilities.dim_step
    rows = None
    if capabilities.fixed_size:
        rows = _ORDINARY_ROWS if ordinary or is_tiny else draw(row_counts())
        rows = _LONG_TABLE.stop + 1 if space.long else rows
        rows += -rows % capabilities.row_step
        if (threshold := capabilities.size_threshold) and not is_tiny and draw(st.booleans()):
            # Twice as much in each of the most shards, since a file may be compressed.
            large = 2 * threshold * min(space.max_ranks, FEW_RANKS) // (rows * cell_size(dtype))
            dim = max(dim, min(widest, large) // capabilities.dim_step * capabilities.dim_step)
    fields = {"name": name, "key_dtype": key_dtype, "dtype": dtype, "dim": dim, "rows": rows}
    return Table.model_validate(fields)
