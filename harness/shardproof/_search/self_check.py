"""Refuses an adapter or model with which a failed restore would go unseen."""

from shardproof._cases.case import Case, Model, Table
from shardproof._cases.steps import Key, Restore, Save, Start, Train
from shardproof._config.suites import plainest_suite
from shardproof._core.capabilities import Capabilities, System
from shardproof._core.errors import UsageError
from shardproof._runner.trace import Trace
from shardproof._search.launchers import saving_ranks
from shardproof._search.outcome import Outcome, examine
from shardproof._search.run import Run
from shardproof._state.compare import compare

_KEYS = 8
_MUST_DIFFER = ("table", "slot", "weight", "counter")


def check_own_code(run: Run) -> Outcome:
    """One round trip shows that the user's code can fail, and how much memory it needs."""
    system, suite = run.settings.system, plainest_suite()
    case = _simplest_round_trip(system, run.capabilities, run.max_ranks, suite.name)
    run.say(f"Checking {system.name} on its simplest case: {case.summary()}")
    outcome = examine(suite, case, run.first_cluster(), run.catalogue)
    if any(x.saves and x.failures and not x.unrestored for x in outcome.cluster.traces):
        # A job that cannot even be listed until it has restored will not pass on nothing.
        outcome = examine(suite, case, run.cluster(suite, plain=False), run.catalogue)
    if outcome.undecided:
        raise UsageError(f"{system.name} fails its self-check: {outcome.undecided}")
    for trace in outcome.cluster.traces:
        _require_it_can_fail(system, trace)
    run.fit_to_memory()
    return outcome


def _require_it_can_fail(system: System, trace: Trace) -> None:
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


def _simplest_round_trip(
    system: System, capabilities: Capabilities, max_ranks: int, suite: str
) -> Case:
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
        table.name: [
            str(key) if table.key_dtype == "string" else key
            for key in range(min(_KEYS, table.rows or _KEYS))
        ]
        for table in tables
        if "float" in table.dtype
    }
    model = Model(
        tables=tables,
        optimizer=max(capabilities.optimizers, key=capabilities.optimizers.__getitem__),
        options=capabilities.fixed_options,
    )
    steps = [
        Start(ranks=saving_ranks(max_ranks)),
        Train(keys=keys),
        Save(),
        Start(ranks=1),
        Restore(),
    ]
    return Case.model_validate(
        {"system": system.name, "suite": suite, "model": model, "steps": steps}
    )
