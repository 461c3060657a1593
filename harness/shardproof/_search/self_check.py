"""Refuses an adapter that is malformed, or that would pass on nothing."""

from collections.abc import Mapping

from shardproof._cases.case import Case, Model, Table
from shardproof._cases.steps import Key, Restore, Save, Start, Train
from shardproof._core.capabilities import Capabilities, System
from shardproof._core.errors import UsageError
from shardproof._runner.trace import Trace
from shardproof._state.compare import compare
from shardproof._worker.adapter import Adapter
from shardproof._worker.shape import parameters_of

_KEYS = 8
_MUST_DIFFER = ("table", "slot", "weight", "counter")


def check_methods(system: System, methods: Mapping[str, list[str] | None]) -> None:
    """`methods` has the parameters of each that the adapter has, or None if it takes any."""
    capabilities, storage = system.capabilities, system.capabilities.storage
    optional = {
        "remove": storage and capabilities.removes_rows,
        "save_while_training": capabilities.saves_while_training is not None,
        "read_index": storage and storage.has_index,
        "next_checkpoint": storage,
        "latest": storage and storage.tracks_latest,
    }
    for name, wanted in parameters_of(Adapter).items():
        signature = f"{name}({', '.join(['self', *(wanted or [])])})"
        if not optional.get(name, True):
            continue
        if name not in methods:
            raise UsageError(f"the adapter {system.adapter} lacks the method {signature}")
        if (own := methods[name]) is not None and set(own) != set(wanted or []):
            raise UsageError(f"in the adapter {system.adapter}, {name} should be {signature}")


def require_it_can_fail(system: System, trace: Trace) -> None:
    """Just before a job restores, every kind of its state must differ from what was saved."""
    if restore := trace.unrestored:
        differing = {each.part for each in compare(restore.saved, restore.actual, restore.setting)}
        for part, contents in restore.saved.parts.items():
            rows = {copies[0].value for copies in contents.copies.values()}
            is_salted = part.role != "weight" or "float" in contents.dtype
            if part.role in _MUST_DIFFER and is_salted and part not in differing:
                problem = f"{part} is as it was saved, in a job that restored nothing"
                hint = "build must start each job from other values, by its salt"
            elif part.role == "table" and len(rows) == 1 and "float" in contents.dtype:
                problem, hint = f"all rows of {part} are alike", "export must list the real rows"
            else:
                continue
            raise UsageError(f"{system.name} would pass on nothing: {problem}; {hint}")


def saving_ranks(max_ranks: int) -> int:
    """A save routine's commonest bug is to save only rank 0's part."""
    return min(2, max_ranks)


def simplest_round_trip(system: System, capabilities: Capabilities, max_ranks: int) -> Case:
    key_dtype, dtypes = next(iter(capabilities.row_dtypes.items()))
    rows = _KEYS if capabilities.fixed_size else None
    plain = {
        "name": "user",
        "key_dtype": key_dtype,
        "dtype": dtypes[0],
        "dim": 4 * capabilities.dim_step,
        "rows": rows,
    }
    tables = [Table.model_validate(each) for each in capabilities.own_tables or [plain]]
    keys: dict[str, list[Key]] = {
        table.name: [str(key) if table.key_dtype == "string" else key for key in range(_KEYS)]
        for table in tables
        if "float" in table.dtype
    }
    model = Model(
        tables=tables,
        optimizer=max(capabilities.optimizers, key=capabilities.optimizers.__getitem__),
    )
    steps = [
        Start(ranks=saving_ranks(max_ranks)),
        Train(keys=keys),
        Save(),
        Start(ranks=1),
        Restore(),
    ]
    return Case.model_validate(
        {"system": system.name, "suite": "round-trip", "model": model, "steps": steps}
    )
