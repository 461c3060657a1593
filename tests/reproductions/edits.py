"""Changes that make a case follow a piece of advice. Each works in place, on the case as JSON."""

import re
from itertools import pairwise

from shardproof._cases.case import Case
from shardproof._cases.support import applicable_options
from shardproof._core.registry import all_systems


def edited(case, *edits):
    fields = case.model_dump(mode="json", exclude_none=True)
    capabilities, model = all_systems()[case.system].capabilities, fields["model"]
    for edit in edits:
        # One option may bring another into being, or take it away.
        model["options"] = applicable_options(model["options"], capabilities)
        edit(fields)
    model["options"] = applicable_options(model["options"], capabilities)
    return Case(**fields)


def steps_of(case, *kinds):
    return [step for step in case["steps"] if step["do"] in kinds]


def option(name, value, *in_place_of):
    """In place of the given values, or else of any."""

    def edit(case):
        for holder in case["model"]["options"], *steps_of(case, "save"):
            if name in holder and (holder[name] in in_place_of or not in_place_of):
                holder[name] = value

    return edit


def where(edit, **choices):
    """Only in a case that has one of the given values of each option, or of `optimizer`."""

    def edit_some(case):
        made = case["model"]["options"] | {"optimizer": case["model"]["optimizer"]}
        if all(made.get(name) in values for name, values in choices.items()):
            edit(case)

    return edit_some


def optimizer(name):
    return lambda case: case["model"].update(optimizer=name)


def tables(field, value, *in_place_of):
    def edit(case):
        for table in case["model"]["tables"]:
            if table[field] in in_place_of or not in_place_of:
                table[field] = value

    return edit


def every(kind, **fields):
    return lambda case: [step.update(fields) for step in steps_of(case, kind)]


def loader(name, *in_place_of):
    """With no name, the job restores in the usual way."""

    def edit(case):
        for step in steps_of(case, "restore"):
            if step.get("loader") in in_place_of:
                step.update(loader=name, tables=step.get("tables") if name else None)

    return edit


def same_ranks(case):
    every("start", ranks=case["steps"][0]["ranks"])(case)


def plain_names(case):
    names = {}
    for number, table in enumerate(case["model"]["tables"]):
        old = table["name"]
        names[old] = table["name"] = f"t{number}_{re.sub('[^a-z]', '', old.lower())[:30]}"
    for step in case["steps"]:
        if "keys" in step:
            step["keys"] = {names[name]: keys for name, keys in step["keys"].items()}
        if step.get("tables"):
            step["tables"] = [names[name] for name in step["tables"]]


def _folders(case, name_of):
    job, folder = 0, None
    for number, step in enumerate(case["steps"]):
        job += step["do"] == "start"
        if step["do"] == "save":
            folder = name_of(number, job, step["to"])
            step["to"] = f"{folder}/ckpt"
        elif step["do"] in ("move", "copy"):
            step.update(folder=folder, to=(folder := f"moved{number}"))


def folder_per_save(case):
    _folders(case, lambda number, job, prefix: f"save{number}")


def folder_per_job(case):
    """And for each of its prefixes."""
    prefixes = [step["to"] for step in steps_of(case, "save")]
    _folders(case, lambda number, job, prefix: f"job{job}_{prefixes.index(prefix)}")


def no_hyphens(case):
    for step in steps_of(case, "save", "move", "copy"):
        step.update({k: step[k].replace("-", "_") for k in ("to", "folder") if k in step})


def restore_in_new_jobs(case):
    steps = [start := case["steps"][0]]
    for before, step in pairwise(case["steps"]):
        start = step if step["do"] == "start" else start
        steps += [dict(start)] * (step["do"] == "restore" and before["do"] != "start") + [step]
    case["steps"] = steps
