"""Names the choices that a case stands for, and the pairs of them that it tries together."""

import re
from collections.abc import Iterator
from itertools import combinations, pairwise, product

from shardproof._cases.case import Case, Table
from shardproof._cases.restores import planned_restores
from shardproof._cases.steps import Damage, Save

SEPARATOR = " & "
_LONG_NAME = 40


def pairs_of(case: Case) -> set[str]:
    """The choices of two tables do not meet each other, and neither do those of two restores."""
    common = {*_of_model(case), *_of_saves(case)}
    tables = {frozenset(_of_table(table, case)) for table in case.model.tables}
    restores = set(_of_restores(case))
    of_tables, of_restores = frozenset().union(*tables), frozenset().union(*restores)
    pairs = {pair for group in [common, *tables, *restores] for pair in combinations(group, 2)}
    pairs.update(product(common, of_tables | of_restores), product(of_tables, of_restores))
    return {SEPARATOR.join((a, b) if a < b else (b, a)) for a, b in pairs}


def choices_of(case: Case) -> set[str]:
    return choices_of_model(case).union(_of_saves(case), *_of_restores(case))


def choices_of_model(case: Case) -> set[str]:
    return set(_of_model(case)).union(*(_of_table(table, case) for table in case.model.tables))


def _of_model(case: Case) -> Iterator[str]:
    yield f"optimizer {case.model.optimizer}"
    yield from (f"{name} {value}" for name, value in case.model.options.items())
    yield f"tables {_size(len(case.model.tables), 1, 2, 10)}"
    for counter, count in case.age.model_dump().items() if case.age else ():
        if count:
            is_new_digit = len(str(count + 2)) > len(str(count))
            edges = (1, 2**15, 2**24, 2**31, 2**53)
            yield f"earlier {counter} {'gain a digit' if is_new_digit else _size(count, *edges)}"
    if case.spelling:
        yield f"spelling {case.spelling}"


def _of_table(table: Table, case: Case) -> Iterator[str]:
    yield f"keys {table.key_dtype}"
    yield f"rows {table.dtype}"
    yield f"dim {_size(table.dim, 1, 2, 9, 65)}"
    yield f"key count {_size(len(case.keys(table.name)), 0, 1, 2, 64, 2048)}"
    yield from (f"name has {mark!r}" for mark in re.findall(r"[ -/:-@\[-`{-~]", table.name))
    others = {other.name.lower() for other in case.model.tables if other is not table}
    kinds = {
        "is not ASCII": not table.name.isascii(),
        "is long": len(table.name) > _LONG_NAME,
        "is a number": table.name.isdigit(),
        "has capitals": table.name != table.name.lower(),
        "lies within another": any(table.name.lower() in other for other in others),
    }
    yield from (f"name {kind}" for kind, holds in kinds.items() if holds)


def _of_saves(case: Case) -> Iterator[str]:
    saves = [(at, step) for at, step in enumerate(case.steps) if isinstance(step, Save)]
    yield f"saves {_size(len(saves), 1, 2, 10)}"
    for _, save in saves:
        if save.save_path:
            yield f"saved by {save.save_path}"
        if save.keep:
            yield f"keep {save.keep}"
        if save.while_training:
            yield "saved while training"
        if plan := save.interrupt:
            yield f"{plan.fault} of {'another rank' if plan.rank else 'the chief'}"
    # What a save does to an earlier one's files depends on what happened between the two.
    for (start, old), (end, new) in pairwise(saves):
        place = "prefix" if old.to == new.to else "folder" if old.folder == new.folder else "job"
        between = case.steps[start + 1 : end]
        events: set[str] = {x.how if isinstance(x, Damage) else x.do for x in between[-4:]}
        events |= {"interruption"} if old.interrupt else set()
        yield from (f"{event} between saves of one {place}" for event in events)


def _of_restores(case: Case) -> Iterator[frozenset[str]]:
    for restore in planned_restores(case):
        step = restore.step
        way = f"loader {step.loader}" if step.loader else f"slots {step.slots}"
        counts = (_size(each, 1, 2, 3, 4, 9) for each in (restore.saved_ranks, restore.ranks))
        yield frozenset(["rollback" if restore.is_live else way, "ranks {} to {}".format(*counts)])


def _size(value: int, *edges: int) -> str:
    """Names the range between two edges that holds the value, such as "2-9" or "10+"."""
    low = max(edge for edge in edges if edge <= value)
    high = next((edge - 1 for edge in edges if edge > value), None)
    return f"{low}+" if high is None else str(low) if high == low else f"{low}-{high}"
