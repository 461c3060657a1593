"""The ledger of known findings: folders of JSON files, one an entry."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, model_serializer

from shardproof import _files
from shardproof._cases.case import Case
from shardproof._errors import UsageError
from shardproof._files import Folded, Word
from shardproof._findings.pattern import Pattern

Severity = Annotated[Literal["silent", "crash", "waste"], Folded]
FindingId = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.-]{0,99}$"), Folded]


class Entry(Pattern):
    format: Literal[1] = 1
    id: FindingId
    title: str
    systems: list[Word] = Field(min_length=1)
    releases: list[str] = Field(min_length=1)
    severity: Severity
    cause: str | None = None
    workaround: str | None = None
    upstream: str | None = None
    intended: bool = False
    control: bool = False  # Its case cannot work, so a pass means that shardproof is blind.
    case: Case

    @model_serializer(mode="wrap")
    def _heading_first(self, serialize: Any) -> Any:
        fields = serialize(self)
        last = ("symptoms", "trigger", "case")
        return {name: fields[name] for name in sorted(fields, key=lambda name: name in last)}


def load_ledger(folders: Iterable[Path]) -> list[Entry]:
    entries: list[Entry] = []
    for folder in dict.fromkeys(folder.resolve() for folder in folders):
        if not folder.is_dir():
            raise UsageError(f"the ledger {folder} is not a folder")
        paths = sorted(folder.glob("[!.]*.[jJ][sS][oO][nN]"))
        entries += [_files.read(path, Entry, "ledger entry") for path in paths]
    return entries
