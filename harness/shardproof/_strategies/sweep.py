"""The cases of a search that visits every point of one small save."""

from shardproof._cases.case import Case, Model, Table
from shardproof._cases.steps import Interruption, Key, Restore, Save, Start, Step, Train
from shardproof._strategies.fixed_cases import saving_ranks
from shardproof._strategies.provenance import marked_as_drawn
from shardproof._strategies.space import Space

_KEYS = 6


def sweep_case(space: Space, interrupt: Interruption) -> Case:
    """A job's second save is cut short. Fresh jobs restore the first, the second and the latest."""
    capabilities = space.capabilities
    key_dtype, dtypes = next(iter(capabilities.row_dtypes.items()))
    rows = _KEYS if capabilities.fixed_size else None
    table = Table.model_validate(
        {
            "name": "a",
            "key_dtype": key_dtype,
            "dtype": dtypes[0],
            "dim": capabilities.dim_step,
            "rows": rows,
        }
    )
    tables = [Table.model_validate(each) for each in capabilities.own_tables or ()] or [table]
    most_slots = max(capabilities.optimizers, key=capabilities.optimizers.__getitem__)
    keys: list[Key] = [] if capabilities.own_tables else list(range(_KEYS))
    start = Start(ranks=saving_ranks(space.max_ranks))
    steps: list[Step] = [start, Train(keys={tables[0].name: keys[:-2]}), Save(label="first")]
    steps += [Train(keys={tables[0].name: keys}), Save(label="second", interrupt=interrupt)]
    for label in ("first", "second", None):
        steps += [start, Restore(of=label)]
    model = Model(tables=tables, optimizer=most_slots, options=capabilities.fixed_options)
    return Case(system=space.system, suite=space.suite, model=marked_as_drawn(model), steps=steps)
