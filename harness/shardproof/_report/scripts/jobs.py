"""Writes what each job of a script does, by asking the system's recipe."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from shardproof._cases.steps import Plant
from shardproof._core.recipe import NoRecipe, Recipe
from shardproof._play.history import Called, Interrupted, Listed, Served, Started
from shardproof._report.scripts import checks
from shardproof._report.scripts.file_steps import FileSteps
from shardproof._report.scripts.outline import READS, Outline

REACHED = "reached{number}.txt"  # A job makes it just before a call that fails, or that may refuse.
LOADING = "loading.txt"  # Made just before the last load, if the recipe says that it may crash.
_WRITTEN_AS_CALLED = ("age", "build_slots", "remove", "save")
_LOADS = ("restore", "load", "serve")


@dataclass
class ScriptJob:
    ranks: int
    is_upgraded: bool
    before: list[str]  # What happens to the files before it starts.
    server_folder: str | None  # If a server is started for it, where that keeps its data.
    seed: int | None = None  # None if it builds no model.
    served_keys: dict[str, list[Any]] | None = None
    lines: list[str] = field(default_factory=list)
    # What it means if the job fails once it has made the file REACHED.
    ending: Literal["fails", "may-refuse", "refused"] | None = None


def script_jobs(outline: Outline, recipe: Recipe, files: FileSteps) -> list[ScriptJob]:
    jobs: list[ScriptJob] = []
    between, server_folder, folders = list[str](), None, 0
    for at in outline.moments:
        match event := outline.events[at]:
            case Served():
                folders += event.empty
                server_folder = f"server{folders}"
            case Started():
                jobs.append(ScriptJob(event.processes, event.upgraded, between, server_folder))
                between, server_folder = [], None
                recipe.start_job()
            case Called():
                lines = _call(outline, at, event, jobs[-1], recipe)
                jobs[-1].lines += [line for each in lines for line in each.splitlines()]
            case Listed() | Interrupted() if jobs:
                jobs[-1].lines += [line for each in files.lines(at) for line in each.splitlines()]
            case _:
                between += files.lines(at)
    return jobs


def _call(outline: Outline, at: int, call: Called, job: ScriptJob, recipe: Recipe) -> Iterator[str]:
    method, arguments = call.method, dict(call.arguments[0])
    fails = at == outline.moment and outline.evidence.is_failure
    if at in outline.refusals:
        job.ending = "refused"
        yield _mark("An error from here is a refusal.")
    elif fails:
        job.ending = "fails"
        yield _mark("The bug is that what follows fails.")
    elif call.may_refuse and not outline.fails_later_in_job(at):
        job.ending = "may-refuse"
        yield _mark("An error from here is fine.")
    if method == "build" and not fails:
        job.seed, job.ranks = arguments["salt"], arguments["ranks"]
    elif method in _WRITTEN_AS_CALLED:
        yield getattr(recipe, method)(**arguments)
    elif method in _LOADS:
        if recipe.may_crash and at == _last_load(outline):
            yield f"Path({LOADING!r}).touch()  # The bug may also crash what follows."
        yield from _load(call, arguments, job, recipe, may_find_none=fails or call.may_refuse)
    elif method == "insert":
        if isinstance(call.step, Plant) and arguments["keys"]:
            yield recipe.insert(**arguments)
    elif method == "train":
        yield recipe.train({name: _own_keys(call, name, recipe) for name in arguments["batch"]})
    elif method == "save_while_training":
        batch = {name: recipe.listed(keys) for name, keys in arguments.pop("batch").items()}
        yield recipe.save_while_training(**arguments, training=recipe.train(batch))
    elif method == "lookup" and (fails or at != outline.moment):
        if fails:
            yield recipe.lookup(**arguments)
    elif method in ("export", "lookup") and not fails:
        yield from checks.records(outline, at, recipe, job.served_keys)
    elif (at == outline.moment and method != "leave") or method not in READS:
        raise NoRecipe(f"it would have to show what goes wrong in the adapter's {method}")


def _mark(remark: str) -> str:
    return f"Path(f'{REACHED}').touch()  # {remark}"


def _last_load(outline: Outline) -> int:
    return max(at for at in outline.moments if getattr(outline.events[at], "method", "") in _LOADS)


def _load(
    call: Called, arguments: dict[str, Any], job: ScriptJob, recipe: Recipe, may_find_none: bool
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
    keys = [recipe.listed(each["batch"][table]) for each in call.arguments]
    return keys[0] if len(set(keys)) == 1 else f"[{', '.join(keys)}][{recipe.rank}]"
