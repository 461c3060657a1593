"""Checks a case against what its system offers."""

from collections.abc import Collection, Mapping
from itertools import pairwise
from pathlib import PurePosixPath

from shardproof._cases.case import Case, Model, Table
from shardproof._cases.restores import planned_restores
from shardproof._cases.steps import Damage, Move, Plant, Remove, Restore, Save, Start, Step
from shardproof._core.capabilities import Capabilities, OptionValue, Storage, fits

_LARGEST_NUMBER = 1 << 22


def options_of(case: Case, capabilities: Capabilities) -> dict[str, OptionValue]:
    return applicable_options(case.model.options, capabilities)


def save_path_of(save: Save, case: Case, capabilities: Capabilities) -> str:
    return save.save_path or str(options_of(case, capabilities).get("save_path", ""))


def applicable_options(
    given: Mapping[str, OptionValue], capabilities: Capabilities
) -> dict[str, OptionValue]:
    """Returns the options that apply, with the simplest value for each that is not given."""
    options: dict[str, OptionValue] = {}
    for name, option in capabilities.options.items():
        if fits(option.when, options):
            options[name] = given.get(name, option.simplest)
    return options


def unsupported(case: Case, capabilities: Capabilities) -> str | None:
    """Says why the system cannot run the case, if it cannot."""
    problem = (
        _unknown_choice(case, capabilities)
        or _wrong_size(case, capabilities)
        or _excluded(case, capabilities)
        or _unsafe_name(case)
        or _too_old(case, capabilities)
        or _unknown_loader(case, capabilities)
    )
    if problem or not case.is_history:
        return problem
    if capabilities.storage is None:
        if any(_depends_on_files(step) for step in case.steps):
            return f"not applicable: {case.system} does not describe its files"
        return _unknown_event(case, capabilities)
    return (
        _unknown_event(case, capabilities)
        or _unknown_storage(case, capabilities, capabilities.storage)
        or _shared_folder(case, capabilities, capabilities.storage)
    )


def export_paths(model: Model, capabilities: Capabilities) -> list[str]:
    """Lists the save paths with which this model can be exported beside its checkpoints."""
    storage, options = capabilities.storage, applicable_options(model.options, capabilities)
    if not storage or options.get("save_path") not in storage.interchangeable:
        return []
    return [
        path
        for path in storage.exports
        if not capabilities.excludes(chosen := {**options, "save_path": path})
        and all(capabilities.accepts_name(table.name, chosen) for table in model.tables)
    ]


def trains_alike_at_any_size(model: Model, capabilities: Capabilities) -> bool:
    """Says whether probes give the same bits at every rank count."""
    chosen = {**applicable_options(model.options, capabilities), "optimizer": model.optimizer}
    return not capabilities.own_tables and not any(
        fits(choices, {**chosen, "dtype": table.dtype})
        for choices in capabilities.depends_on_ranks
        for table in model.tables
    )


def loaders_for(save_path: str, options: Mapping[str, OptionValue], of: Capabilities) -> list[str]:
    chosen = {**options, "save_path": save_path}
    return [name for name, loader in of.loaders.items() if fits(loader.when, chosen)]


def _unknown_loader(case: Case, capabilities: Capabilities) -> str | None:
    options = options_of(case, capabilities)
    for restore in planned_restores(case):
        step, save = restore.step, restore.save
        usable = loaders_for(save_path_of(save, case, capabilities), options, capabilities)
        if step.loader and step.loader not in usable:
            others = ", ".join(usable) or "none"
            return f"not applicable: this save has no loader {step.loader!r}; it has {others}"
        is_partial = step.loader and capabilities.loaders[step.loader].purpose == "warm-start"
        if bool(step.tables) != bool(is_partial):
            return 'a restore takes "tables" if its loader is a warm start, and only then'
    return None


def _too_old(case: Case, capabilities: Capabilities) -> str | None:
    for counter, count in case.age.model_dump().items() if case.age else ():
        if count and counter not in capabilities.counters:
            return f"not applicable: {case.system} cannot set its count of {counter}"
        if count and count + len(case.steps) > capabilities.counters[counter]:
            return f"not applicable: {case.system} cannot count {count:,} {counter} and more"
    return None


def _depends_on_files(step: Step) -> bool:
    if isinstance(step, Save):
        return bool(step.save_path or step.keep or step.interrupt or step.label)
    return isinstance(step, Move | Damage | Remove)


def _unknown_choice(case: Case, capabilities: Capabilities) -> str | None:
    options = options_of(case, capabilities)
    wanted: list[tuple[str, object, Collection[object]]] = [
        ("optimizer", case.model.optimizer, capabilities.optimizers)
    ]
    for table in case.model.tables:
        wanted.append(("key dtype", table.key_dtype, capabilities.row_dtypes))
        dtypes = capabilities.row_dtypes.get(table.key_dtype, ())
        wanted.append((f"row dtype (with {table.key_dtype} keys)", table.dtype, dtypes))
    for name, value in case.model.options.items():
        if name not in options:
            wanted.append(("option (with the case's other options)", name, options))
        elif not isinstance(capabilities.options[name].simplest, int):
            wanted.append((name, value, capabilities.options[name].weights))
        elif not isinstance(value, int) or not 1 <= value <= _LARGEST_NUMBER:
            return f"{name} must be a whole number from 1 to {_LARGEST_NUMBER}"
    for what, choice, offered in wanted:
        if choice not in offered:
            return f"{case.system} has no {what} {choice!r}; it has {', '.join(map(str, offered))}"
    return None


def _wrong_size(case: Case, capabilities: Capabilities) -> str | None:
    if capabilities.own_tables and case.model.tables != list(
        map(Table.model_validate, capabilities.own_tables)
    ):
        return "the model has other tables than the case"
    if len(case.model.tables) > capabilities.most_tables:
        return f"not applicable: {case.system} takes at most {capabilities.most_tables} table(s)"
    if max(case.rank_counts) > (
        most := capabilities.most_ranks_with(options_of(case, capabilities))
    ):
        return f"not applicable: {case.system} takes at most {most} rank(s)"
    if any(table.dim % capabilities.dim_step for table in case.model.tables):
        return f"a table of {case.system} needs a dim that is a multiple of {capabilities.dim_step}"
    if any(bool(table.rows) != capabilities.fixed_size for table in case.model.tables):
        return (
            f'a table of {case.system} {"needs" if capabilities.fixed_size else "takes no"} "rows"'
        )
    return None


def _excluded(case: Case, capabilities: Capabilities) -> str | None:
    chosen = options_of(case, capabilities) | {
        "suite": case.suite,
        "optimizer": case.model.optimizer,
    }
    orders = [step.slots for step in case.steps if isinstance(step, Restore)]
    busy = any(isinstance(step, Save) and step.while_training for step in case.steps)
    if busy and not fits(capabilities.saves_while_training, chosen):
        return "not applicable: with these options, a job cannot save while it trains"
    if fits(capabilities.admits_keys, chosen) and any(isinstance(x, Plant) for x in case.steps):
        return "not applicable: with these options, only training gives a key a row"
    for table in case.model.tables:
        if not capabilities.accepts_name(table.name, chosen):
            return f"not applicable: with these options, a table cannot be named {table.name!r}"
        for slots in dict.fromkeys(orders or ["before"]):
            dtypes = {"key_dtype": table.key_dtype, "dtype": table.dtype}
            if reason := capabilities.excludes({**chosen, **dtypes, "slots": slots}):
                return f"not applicable: {reason}"
    return None


def _unsafe_name(case: Case) -> str | None:
    """Systems make paths from names, and edit them: TFRA would turn ".-./x" into "../x"."""
    paths = [step.to for step in case.steps if isinstance(step, Save | Move)]
    for path in paths:
        parts = PurePosixPath(path).parts
        if not parts or not all(any(map(str.isalnum, part)) for part in parts):
            return f"each part of the path {path!r} must have a letter or a digit"
    for table in case.model.tables:
        if table.name.startswith("/") or ".." in table.name.split("/"):
            return f"the table name {table.name!r} could lead outside the case's folder"
    return None


def _unknown_event(case: Case, capabilities: Capabilities) -> str | None:
    for before, step in pairwise(case.steps):
        if isinstance(step, Remove) and not capabilities.removes_rows:
            return f"not applicable: {case.system} cannot remove rows"
        if isinstance(step, Restore) and not (
            isinstance(before, Start) or capabilities.restores_live
        ):
            return f"not applicable: {case.system} restores only into a fresh job"
    return None


def _unknown_storage(case: Case, capabilities: Capabilities, storage: Storage) -> str | None:
    own = save_path_of(Save(), case, capabilities)
    exports = export_paths(case.model, capabilities)
    usable = (*storage.interchangeable, *exports) if own in storage.interchangeable else (own,)
    kinds = [*storage.file_kinds, "other"]
    for step in case.steps:
        if isinstance(step, Damage) and step.file and step.file not in kinds:
            return f"{case.system} has no kind of file {step.file!r}; it has {', '.join(kinds)}"
        if isinstance(step, Save):
            path = save_path_of(step, case, capabilities)
            if path not in usable:
                return f"this model cannot save with {path!r}; it can with {', '.join(usable)}"
            if step.keep and path not in storage.prunes:
                return f'the save path {path!r} does not prune, so it takes no "keep"'
    return None


def _shared_folder(case: Case, capabilities: Capabilities, storage: Storage) -> str | None:
    """What prunes a folder may count on having it to itself."""
    users: dict[PurePosixPath, set[tuple[str, str]]] = {}
    for step in case.steps:
        if isinstance(step, Move):
            users |= {to: set(users[each]) for each in users if (to := step.shift(each))}
        elif isinstance(step, Save):
            here = users.setdefault(step.folder, set())
            here.add((save_path_of(step, case, capabilities), PurePosixPath(step.to).name))
            if len(here) > 1 and any(path in storage.prunes for path, _ in here):
                return f"{str(step.folder)!r} is pruned, so it takes one prefix and one save path"
            paths = {path for path, _ in here}
            if len(paths) > 1 and paths & set(storage.exports):
                return f"{str(step.folder)!r} holds an export, so it takes one save path"
    return None
