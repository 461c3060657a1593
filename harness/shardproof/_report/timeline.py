"""Puts a finding's case into words, job by job, with only what bears on the finding."""

from typing import NamedTuple

from shardproof._cases.case import Case, Table
from shardproof._cases.steps import (
    Damage,
    Fill,
    Move,
    Plant,
    Remove,
    Restore,
    Save,
    Start,
    Step,
    Train,
    fault_of,
)
from shardproof._core.registry import all_systems
from shardproof._core.words import plural
from shardproof._report.report import Finding

_SHOWN_KEYS = 4
_SHOWN_TABLES = 2


class LaneStep(NamedTuple):
    number: int
    do: str
    detail: str


class Lane(NamedTuple):
    title: str
    entries: list[LaneStep]


def lanes(case: Case, finding: Finding) -> list[Lane]:
    """Returns a lane for each job, and one for what befalls the files between two jobs."""
    found: list[Lane] = []
    jobs, tables = 0, _shown_tables(case, finding)
    for number, step in enumerate(case.steps, 1):
        if isinstance(step, Start):
            place = f" in {case.environments[bool(jobs)]}" if case.environments else ""
            jobs += 1
            found.append(Lane(f"Job {jobs}, {plural(step.ranks, 'rank')}{place}", []))
            continue
        if isinstance(step, Move | Damage):
            found.append(Lane("On disk", []))
        found[-1].entries.append(LaneStep(number, step.do, _detail(step, tables)))
    return found


def describe_model(case: Case, finding: Finding) -> str:
    shown = _shown_tables(case, finding)
    tables = [
        f"table {table.name!r} ({table.key_dtype} keys, {table.dtype}, dim {table.dim}"
        + (f", {table.rows} rows" if table.rows else "")
        + ")"
        for table in shown
    ]
    if others := len(case.model.tables) - len(shown):
        tables.append(plural(others, "other table"))
    options = (f"{name}={value}" for name, value in _unusual_options(case).items())
    return ", ".join([*tables, case.model.optimizer, *options])


def _shown_tables(case: Case, finding: Finding) -> list[Table]:
    wrong = {each.part.name for each in finding.differences if each.part}
    tables = case.model.tables
    return ([each for each in tables if each.name in wrong] or tables)[:_SHOWN_TABLES]


def _unusual_options(case: Case) -> dict[str, int | str]:
    """A report must not load a user's code, so only a shipped system's defaults are known."""
    system = all_systems().get(case.system)
    usual = {k: v.simplest for k, v in system.capabilities.options.items()} if system else {}
    return {name: value for name, value in case.model.options.items() if value != usual.get(name)}


def _detail(step: Step, tables: list[Table]) -> str:
    match step:
        case Plant() | Train() | Remove():
            own = [x.name for x in tables if step.keys.get(x.name)]
            named = [f"{_some(step.keys[name])} of {name!r}" for name in own]
            return " and ".join(named) or ("other tables" if any(step.keys.values()) else "no keys")
        case Fill():
            return f"{step.rows:,} rows"
        case Save():
            remarks = [
                f"to {step.to!r}",
                step.label and f"as {step.label!r}",
                step.save_path and f"by {step.save_path}",
                step.keep and f"keeping {step.keep}",
                step.while_training and "while training",
                step.interrupt and f"with a {fault_of(step)}",
            ]
            return " ".join(str(each) for each in remarks if each)
        case Restore():
            remarks = [
                repr(step.of) if step.of else "the latest",
                step.loader and f"with the loader {step.loader}",
                step.slots == "after" and "before the slots are built",
            ]
            return " ".join(str(each) for each in remarks if each)
        case Move():
            return f"{step.folder!r} to {step.to!r}"
        case Damage():
            return f"{step.how} of one {step.file + ' ' if step.file else ''}file"
    return ""


def _some(keys: list[int | str]) -> str:
    if len(keys) > _SHOWN_KEYS:
        return plural(len(keys), "key")
    return f"key{'s' if keys[1:] else ''} {', '.join(map(repr, keys))}"
