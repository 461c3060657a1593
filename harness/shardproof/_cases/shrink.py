"""Shrinks a failing case by editing it directly.

Each try costs seconds, so the edits that are likeliest to work come first: those that keep only
the table and the key that differed. Hypothesis's own shrinker needs hundreds of tries.
"""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from pydantic import ValidationError

from shardproof._cases.case import Case
from shardproof._cases.support import unsupported
from shardproof._state.difference import Difference
from shardproof._systems.definition import Capabilities

Fields = dict[str, Any]  # A case in its JSON form.
Edit = Callable[[Fields], object]


def shrink(
    case: Case,
    difference: Difference,
    offers: Capabilities,
    fails_alike: Callable[[Case], Difference | None],
    has_time: Callable[[], bool],
) -> Case:
    """The smallest case found for which `fails_alike` still gives a difference."""
    tried = {case.model_dump_json()}

    def try_pass(edits: Callable[[Case, Difference, Capabilities], Iterator[Edit]]) -> bool:
        nonlocal case, difference
        for edit in edits(case, difference, offers):
            candidate = _edited(case, edit)
            if not candidate or unsupported(candidate, offers) or not has_time():
                continue
            if (text := candidate.model_dump_json()) not in tried:
                tried.add(text)
                if found := fails_alike(candidate):
                    case, difference = candidate, found
                    return True
        return False

    passes = (_to_the_fault, _fewer_keys, _fewer_steps, _fewer_ranks, _plainer_model)
    start = None
    while case is not start:
        start = case
        for edits in passes:
            while has_time() and try_pass(edits):
                pass
    return case


def _edited(case: Case, edit: Edit) -> Case | None:
    fields = case.model_dump()
    edit(fields)
    try:
        return Case.model_validate(fields)
    except ValidationError:
        return None


def _to_the_fault(case: Case, difference: Difference, _: Capabilities) -> Iterator[Edit]:
    names = [table.name for table in case.model.tables]
    if difference.part and difference.part.is_sharded:
        name = difference.part.name
        yield _keep_tables([name])
        if keys := {example.key for example in difference.examples[:1]}:
            yield _keep_keys(name, keys)
    if len(names) > 1:
        yield from (_keep_tables([name for name in names if name != gone]) for gone in names)


def _fewer_keys(case: Case, difference: Difference, _: Capabilities) -> Iterator[Edit]:
    for table in case.model.tables:
        keys = case.keys(table.name)
        yield _keep_keys(table.name, set())
        yield _keep_keys(table.name, set(keys[:1]))
        size = len(keys) // 2
        while size:
            for start in range(0, len(keys), size):
                yield _keep_keys(table.name, set(keys[:start] + keys[start + size :]))
            # Thousands of tries could follow, so the other passes come first for a large table.
            size = size // 2 if len(keys) // size < 8 else 0


def _fewer_steps(case: Case, *_: object) -> Iterator[Edit]:
    actions = [step.do for step in case.steps]
    starts = [index for index, action in enumerate(actions) if action == "start"]
    jobs = zip(starts[1:], [*starts[2:], len(actions)], strict=False)
    singles = ((index, index + 1) for index in reversed(range(len(actions))))
    for start, end in chain(jobs, singles):
        yield _drop_steps(start, end)


def _fewer_ranks(case: Case, *_: object) -> Iterator[Edit]:
    for index, step in enumerate(case.steps):
        if step.do == "start":
            yield from (_set(["steps", index], ranks=fewer) for fewer in range(1, step.ranks))
        elif step.do == "train":
            yield _set(["steps", index], feed="first")


def _plainer_model(case: Case, _: Difference, offers: Capabilities) -> Iterator[Edit]:
    optimizers = list(offers.optimizers)
    for simpler in optimizers[: optimizers.index(case.model.optimizer)][:2]:
        yield _set(["model"], optimizer=simpler)
    for name, value in case.model.options.items():
        if value != offers.options[name][0]:
            yield _set(["model", "options"], **{name: offers.options[name][0]})
    key_dtype, dtypes = next(iter(offers.row_dtypes.items()))
    for index, table in enumerate(case.model.tables):
        place: list[str | int] = ["model", "tables", index]
        for dim in sorted({1, 2, table.dim // 2, table.dim * 7 // 8, table.dim - 1}):
            if 0 < dim < table.dim:
                yield _set(place, dim=dim)
        yield _set(place, dtype=dtypes[0])
        yield _set(place, key_dtype=key_dtype)
        yield _rename(table.name, "abcdefgh"[index % 8])


def _batches(fields: Fields) -> list[dict[str, list[Any]]]:
    return [step["keys"] for step in fields["steps"] if "keys" in step]


def _keep_tables(names: list[str]) -> Edit:
    def edit(fields: Fields) -> None:
        model = fields["model"]
        model["tables"] = [table for table in model["tables"] if table["name"] in names]
        for batch in _batches(fields):
            for name in set(batch).difference(names):
                del batch[name]

    return edit


def _keep_keys(name: str, kept: set[Any]) -> Edit:
    def edit(fields: Fields) -> None:
        for batch in _batches(fields):
            if name in batch:
                batch[name] = [key for key in dict.fromkeys(batch[name]) if key in kept]

    return edit


def _rename(old: str, new: str) -> Edit:
    def edit(fields: Fields) -> None:
        for table in fields["model"]["tables"]:
            table["name"] = new if table["name"] == old else table["name"]
        for batch in _batches(fields):
            if old in batch:
                batch[new] = batch.pop(old)

    return edit


def _drop_steps(start: int, end: int) -> Edit:
    def edit(fields: Fields) -> None:
        del fields["steps"][start:end]

    return edit


def _set(place: list[str | int], /, **values: object) -> Edit:
    def edit(fields: Any) -> None:
        for name in place:
            fields = fields[name]
        fields.update(values)

    return edit
