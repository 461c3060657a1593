"""These cases are the same for every seed: the first ones for a user's own code, and the sweep."""

from shardproof._cases.case import Case, Model, Table
from shardproof._cases.steps import Interruption, Key, Restore, Save, Start, Step, Train
from shardproof._cases.strategies.provenance import marked_as_drawn
from shardproof._cases.strategies.space import Space
from shardproof._state.dtypes import is_float

_KEYS = 8
# More than any library keeps by default. The tenth also sorts before the ninth, as text.
_MANY_SAVES = 11


def saving_ranks(max_ranks: int) -> int:
    """A save routine's commonest bug is to save only rank 0's part."""
    return min(2, max_ranks)


def simplest_round_trip(space: Space) -> Case:
    model = _plainest_model(space)
    steps: list[Step] = [Start(ranks=saving_ranks(space.max_ranks)), _train(model, _KEYS), Save()]
    steps += [Start(ranks=1), Restore()]
    return Case(system=space.system, suite=space.suite, model=model, steps=steps)


def usual_lives(space: Space) -> list[Case]:
    """Makes cases of what most jobs go through, with every save in one folder.

    One job shrinks and grows again. Another saves more often than it keeps saves, and is resumed
    twice at its own size.
    """
    model, ranks = _plainest_model(space), saving_ranks(space.max_ranks)

    def life(*jobs: tuple[int, int]) -> Case:
        """Each job is given by its rank count and the number of its saves."""
        steps: list[Step] = []
        keys = _KEYS
        for count, saves in jobs:
            steps += [Start(ranks=count), Restore()] if steps else [Start(ranks=count)]
            for _ in range(saves):
                keys += 2  # So that each rank has a row which no earlier save had.
                steps += [_train(model, keys), Save()]
        return Case(system=space.system, suite=space.suite, history=True, model=model, steps=steps)

    resized = [life((ranks, 1), (1, 1), (ranks, 0))] if ranks > 1 else []
    return [*resized, life((ranks, _MANY_SAVES), (ranks, 1), (ranks, 0))]


def sweep_case(space: Space, interrupt: Interruption) -> Case:
    """A job's second save is cut short. Fresh jobs restore the first, the second and the latest."""
    model, start = _plainest_model(space), Start(ranks=saving_ranks(space.max_ranks))
    steps: list[Step] = [start, _train(model, _KEYS - 2), Save(label="first")]
    steps += [_train(model, _KEYS), Save(label="second", interrupt=interrupt)]
    for label in ("first", "second", None):
        steps += [start, Restore(of=label)]
    return Case(system=space.system, suite=space.suite, model=marked_as_drawn(model), steps=steps)


def _plainest_model(space: Space) -> Model:
    capabilities = space.capabilities
    key_dtype, dtypes = next(iter(capabilities.row_dtypes.items()))
    plain = {
        "name": "user",
        "key_dtype": key_dtype,
        "dtype": dtypes[0],
        "dim": 4 * capabilities.dim_step,
        "rows": _KEYS if capabilities.fixed_size else None,
    }
    return Model(
        tables=[Table.model_validate(each) for each in capabilities.own_tables or [plain]],
        optimizer=max(capabilities.optimizers, key=capabilities.optimizers.__getitem__),
        options=capabilities.fixed_options,
    )


def _train(model: Model, count: int) -> Train:
    keys: dict[str, list[Key]] = {
        table.name: [
            str(key) if table.key_dtype == "string" else key
            for key in range(min(count, table.rows or count))
        ]
        for table in model.tables
        if is_float(table.dtype)
    }
    return Train(keys=keys)
