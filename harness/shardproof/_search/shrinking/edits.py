"""Makes the small changes to a case that shrinking tries."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError

from shardproof._cases.case import Case
from shardproof._cases.support import applicable_options
from shardproof._core.capabilities import Capabilities

Fields = dict[str, Any]  # A case in its JSON form.
Edit = Callable[[Fields], object]


def edited(case: Case, edit: Edit) -> Case | None:
    fields = case.model_dump()
    edit(fields)
    try:
        changed = Case.model_validate(fields)
    except ValidationError:
        return None
    # Findings in a history have other facts, so they would not be recognised in other cases.
    return changed if changed.is_history == case.is_history else None


def together(*edits: Edit) -> Edit:
    return lambda fields: [edit(fields) for edit in edits]


def choose(name: str, value: object, capabilities: Capabilities) -> Edit:
    """Sets an option, and drops those that then no longer apply."""

    def edit(fields: Fields) -> None:
        wanted = fields["model"]["options"] | {name: value}
        fields["model"]["options"] = applicable_options(wanted, capabilities)

    return edit


def replace_keys(name: str, replacements: Mapping[Any, Any]) -> Edit:
    def edit(fields: Fields) -> None:
        for batch in _batches(fields):
            if name in batch:
                batch[name] = [replacements.get(key, key) for key in batch[name]]

    return edit


def _batches(fields: Fields) -> list[dict[str, list[Any]]]:
    return [step["keys"] for step in fields["steps"] if "keys" in step]


def _warm_starts(fields: Fields) -> list[Fields]:
    return [step for step in fields["steps"] if step.get("tables")]


def keep_tables(names: list[str]) -> Edit:
    def edit(fields: Fields) -> None:
        model = fields["model"]
        model["tables"] = [table for table in model["tables"] if table["name"] in names]
        for batch in _batches(fields):
            for name in set(batch).difference(names):
                del batch[name]
        for step in _warm_starts(fields):
            step["tables"] = [name for name in step["tables"] if name in names]

    return edit


def keep_keys(name: str, kept: set[Any]) -> Edit:
    def edit(fields: Fields) -> None:
        for batch in _batches(fields):
            if name in batch:
                batch[name] = [key for key in dict.fromkeys(batch[name]) if key in kept]
        # A job needs one step to have slots, but no step needs to plant or remove nothing.
        fields["steps"] = [
            step
            for step in fields["steps"]
            if step["do"] not in ("plant", "remove") or any(step["keys"].values())
        ]

    return edit


def rename(old: str, new: str) -> Edit:
    def edit(fields: Fields) -> None:
        for table in fields["model"]["tables"]:
            table["name"] = new if table["name"] == old else table["name"]
        for batch in _batches(fields):
            if old in batch:
                batch[new] = batch.pop(old)
        for step in _warm_starts(fields):
            step["tables"] = [new if name == old else name for name in step["tables"]]

    return edit


def drop_steps(start: int, end: int) -> Edit:
    def edit(fields: Fields) -> None:
        del fields["steps"][start:end]

    return edit


def set_fields(place: list[str | int], /, **values: object) -> Edit:
    def edit(fields: Any) -> None:
        for name in place:
            fields = fields[name]
        fields.update(values)

    return edit


def set_in_steps(do: str, /, **values: object) -> Edit:
    return lambda fields: [step.update(values) for step in fields["steps"] if step["do"] == do]


def rename_in_paths(old: str, new: str) -> Edit:
    def edit(fields: Fields) -> None:
        for step in fields["steps"]:
            for name in {"to", "folder"} & set(step):
                step[name] = "/".join(
                    new if part == old else part for part in step[name].split("/")
                )

    return edit


def one_round(fields: Fields) -> None:
    """Keeps only the first step of each type in the first job."""
    steps = fields["steps"]
    end = next((at for at, step in enumerate(steps) if at and step["do"] == "start"), 0)
    if end:
        firsts = {step["do"]: step for step in reversed(steps[:end])}
        steps[:end] = [firsts[do] for do in ("start", "plant", "train", "save") if do in firsts]
