"""What a loader must bring back, which for most purposes is less than all that was saved."""

from dataclasses import replace

from shardproof._cases.steps import Restore
from shardproof._core.capabilities import Loader
from shardproof._play.history import Restored
from shardproof._play.playing import PlayedJob
from shardproof._state.dtypes import reads_as
from shardproof._state.snapshot import Snapshot
from shardproof._state.state import Contents, Copy, KeyedRows, Part, RowKey

_MODEL_ROLES = ("table", "weight")


def loads_everything(loader: Loader | None) -> bool:
    return loader is None or (loader.purpose == "training" and not loader.is_standalone)


def as_loaded(restored: Restored, loader: Loader, step: Restore, job: PlayedJob) -> Restored:
    """The restore, without the state that the loader is not meant to bring back."""
    if loads_everything(loader):
        return restored
    roles = (*_MODEL_ROLES, "counter") if loader.purpose == "training" else _MODEL_ROLES

    def is_loaded(part: Part) -> bool:
        is_chosen = part.role == "table" and part.name in (step.tables or ())
        return is_chosen if step.tables else part.role in roles

    def is_left(part: Part) -> bool:
        return part.role in roles and not is_loaded(part)

    actual = _as_stored(restored, job) if loader.is_standalone else restored.actual
    before = restored.before
    return replace(
        restored,
        saved=restored.saved.only(is_loaded),
        saved_in_full=restored.saved,
        actual=actual.only(is_loaded),
        or_else=[each.only(is_loaded) for each in restored.or_else],
        untouched=(before.only(is_left), actual.only(is_left)) if before else None,
    )


def saved_keys(state: Snapshot) -> dict[str, list[RowKey]]:
    return {part.name: list(x.copies) for part, x in state.parts.items() if part.role == "table"}


def _as_stored(restored: Restored, job: PlayedJob) -> Snapshot:
    """A standalone model is listed by lookups. A row that reads as an unknown key's is absent."""
    parts = dict(restored.actual.parts)
    for part, listed in restored.actual.parts.items():
        if part.role == "table" and (saved := restored.saved.parts.get(part)):
            initial = _row_of_an_unknown_key(part.name, saved, job)
            stored = {}
            for key, (read, *_) in listed.copies.items():
                row = saved.copies[key][0].value
                if reads_as(row, read.value, listed.dtype):
                    stored[key] = [Copy(read.rank, row)]
                elif read.value != initial:
                    stored[key] = [read]
            parts[part] = KeyedRows.of_copies(listed.dtype, stored)
    return replace(restored.actual, parts=parts)


def _row_of_an_unknown_key(name: str, saved: Contents, job: PlayedJob) -> bytes | None:
    table = job.played.case.table(name)
    if table.rows:
        return None
    kind = str if table.key_dtype == "string" else int
    key = next(kind(x) for x in range(len(saved.copies) + 1) if kind(x) not in saved.copies)
    return bytes(job.call("lookup", table=name, keys=[key])[0])
