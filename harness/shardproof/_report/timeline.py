"""Puts a case's steps into words, job by job."""

from typing import NamedTuple

from shardproof._cases.case import Case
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
from shardproof._core.words import first_few, plural

_SHOWN_KEYS = 4


class LaneStep(NamedTuple):
    number: int
    do: str
    detail: str


class Lane(NamedTuple):
    title: str
    entries: list[LaneStep]


def lanes(case: Case) -> list[Lane]:
    """Returns a lane for each job, and one for what befalls the files between two jobs."""
    found: list[Lane] = []
    jobs = 0
    for number, step in enumerate(case.steps, 1):
        if isinstance(step, Start):
            place = f" in {case.environments[bool(jobs)]}" if case.environments else ""
            jobs += 1
            found.append(Lane(f"Job {jobs}, {plural(step.ranks, 'rank')}{place}", []))
            continue
        if isinstance(step, Move | Damage):
            found.append(Lane("On disk", []))
        found[-1].entries.append(LaneStep(number, step.do, _detail(step)))
    return found


def describe_model(case: Case) -> str:
    tables = (
        f"table {table.name!r} ({table.key_dtype} keys, {table.dtype}, dim {table.dim}"
        + (f", {table.rows} rows" if table.rows else "")
        + ")"
        for table in case.model.tables
    )
    options = (f"{name}={value}" for name, value in case.model.options.items())
    return ", ".join([*tables, case.model.optimizer, *options])


def _detail(step: Step) -> str:
    match step:
        case Plant() | Train() | Remove():
            return "; ".join(f"{name}: {_some(keys)}" for name, keys in step.keys.items())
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
            return f"{repr(step.of) if step.of else 'the latest'}, slots built {step.slots}"
        case Move():
            return f"{step.folder!r} to {step.to!r}"
        case Damage():
            return f"{step.how} of one {step.file + ' ' if step.file else ''}file"
    return ""


def _some(keys: list[int | str]) -> str:
    return first_few(list(map(repr, keys)), _SHOWN_KEYS) or "no keys"
