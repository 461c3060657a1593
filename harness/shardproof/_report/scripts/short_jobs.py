"""Writes what each job of a short script does, by asking the system's recipe."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from shardproof._cases.steps import Plant
from shardproof._core.recipe import Compared, NoRecipe, Recipe
from shardproof._play.history import Called, Harmed, Listed, Started
from shardproof._report.scripts.file_steps import FileSteps
from shardproof._report.scripts.outline import READS, Outline

REACHED = "reached.txt"  # A job makes it just before the call that fails, or that may refuse.
LOADING = "loading.txt"  # Made just before the last load, if the recipe says that it may crash.
_WRITTEN_AS_CALLED = ("age", "build_slots", "remove", "save")
_LOADS = ("restore", "load", "serve")


@dataclass
class ShortJob:
    ranks: int
    seed: int | None = None  # None if it builds no model.
    served_keys: dict[str, list[Any]] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    before: list[str] = field(default_factory=list)  # What happens to the files before it starts.


def compared_parts(outline: Outline) -> tuple[Compared, ...]:
    """A mixture of two saves shows only beside the parts that are right."""
    first, evidence = outline.first, outline.evidence
    if not evidence.expected or evidence.is_failure or not first.part:
        return ()
    beside = evidence.beside if evidence.expected[1:] else ()
    return tuple(Compared(*part) for part in dict.fromkeys([first.part, *beside]))


def file_of_state(outline: Outline, moment: int) -> str:
    if moment not in outline.states:
        return "actual.txt"
    number = f"_{outline.states.index(moment) + 1}" if outline.states[1:] else ""
    return f"expected{number}.txt"


def short_jobs(outline: Outline, recipe: Recipe) -> list[ShortJob]:
    jobs: list[ShortJob] = []
    files, between = FileSteps(outline), list[str]()
    for at in outline.moments:
        match event := outline.events[at]:
            case Started():
                jobs.append(ShortJob(event.processes, before=between))
                between = []
                recipe.start_job()
            case Called():
                lines = _call(outline, at, event, jobs[-1], recipe)
                jobs[-1].lines += [line for each in lines for line in each.splitlines()]
            case Listed() if jobs:
                jobs[-1].lines += files.lines(at)
            case _:
                if at == outline.damage and isinstance(event, Harmed):
                    _require_same_offsets(event, recipe)
                between += files.lines(at)
    return jobs


def _require_same_offsets(damage: Harmed, recipe: Recipe) -> None:
    for each in damage.rewrites:
        has_offset = each.bit is not None or each.size
        if has_offset and not (recipe.same_files and re.search(recipe.same_files, str(each.path))):
            raise NoRecipe


def _call(outline: Outline, at: int, call: Called, job: ShortJob, recipe: Recipe) -> Iterator[str]:
    method, arguments = call.method, dict(call.arguments[0])
    fails = at == outline.moment and outline.evidence.is_failure
    if fails and (method in READS or method == "build"):
        raise NoRecipe
    if fails or call.may_refuse:
        remark = "The bug is that what follows fails." if fails else "An error from here is fine."
        yield f"open({REACHED!r}, 'w').close()  # {remark}"
    if method == "build":
        job.seed, job.ranks = arguments["salt"], arguments["ranks"]
    elif method in _WRITTEN_AS_CALLED:
        yield getattr(recipe, method)(**arguments)
    elif method in _LOADS:
        if recipe.may_crash and at == _last_load(outline):
            yield f"open({LOADING!r}, 'w').close()  # The bug may also crash what follows."
        yield from _load(call, arguments, job, recipe, may_find_none=fails or call.may_refuse)
    elif method == "insert":
        if isinstance(call.step, Plant):
            yield recipe.insert(**arguments)
    elif method == "train":
        yield recipe.train({name: _own_keys(call, name, recipe) for name in arguments["batch"]})
    elif method == "export":
        yield from _records(file_of_state(outline, at), job, recipe)
    elif at == outline.moment or method not in READS:
        raise NoRecipe


def _last_load(outline: Outline) -> int:
    return max(at for at in outline.moments if getattr(outline.events[at], "method", "") in _LOADS)


def _load(
    call: Called, arguments: dict[str, Any], job: ShortJob, recipe: Recipe, may_find_none: bool
) -> Iterator[str]:
    if call.method == "serve":
        job.served_keys = arguments.pop("keys")
        del arguments["model"]
    checkpoint = repr(arguments["checkpoint"])
    if call.latest_in is not None:
        checkpoint = recipe.latest(call.latest_in)
        if may_find_none:
            yield f"latest = {checkpoint}"
            yield "assert latest, 'there is no latest checkpoint'"
            checkpoint = "latest"
    yield getattr(recipe, call.method)(**arguments | {"checkpoint": checkpoint})


def _own_keys(call: Called, table: str, recipe: Recipe) -> str:
    keys = [each["batch"][table] for each in call.arguments]
    return repr(keys[0]) if all(each == keys[0] for each in keys) else f"{keys!r}[{recipe.rank}]"


def _records(file: str, job: ShortJob, recipe: Recipe) -> Iterator[str]:
    parts = recipe.brief.compared
    for part in parts:
        if job.seed is None:
            rows = recipe.export_served(part, job.served_keys.get(part.name, []))
        else:
            rows = recipe.export(part)
        label = f", {part.slot or part.name!r}" if parts[1:] else ""
        yield f"record({file!r}, {rows}{label})"
