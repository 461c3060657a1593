"""Reads the ledger of known findings, which is folders of JSON files, one for each entry."""

from collections.abc import Collection, Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, model_serializer, model_validator

from shardproof._cases.case import Case
from shardproof._core import json_files
from shardproof._core.capabilities import System
from shardproof._core.errors import UsageError
from shardproof._core.json_files import Folded, ListOf, Word
from shardproof._core.migrations import migrate_entry
from shardproof._core.registry import all_systems
from shardproof._ledger.facts import OPTION_PREFIX, offered_words
from shardproof._ledger.pattern import Pattern, require_word

Severity = Annotated[Literal["silent", "crash", "waste"], Folded]
Category = Annotated[Literal["bug", "limitation", "intended"], Folded]
FindingId = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.-]{0,99}$"), Folded]
COMMAND_SYSTEM = "command"  # That of `check-resume`, whose findings have no case.


class LedgerEntry(Pattern):
    format: Literal[1] = 1
    id: FindingId
    title: str
    systems: ListOf[Word] = Field(min_length=1)
    releases: ListOf[str] = Field(min_length=1)
    severity: Severity
    category: Category = "bug"
    basis: str | None = None  # Why it has that category,
    source: str | None = None  # and where the library's docs or code say so.
    function: str | None = None  # Of a bug: the one at fault.
    cause: str | None = None
    workaround: str | None = None
    upstream: str | None = None
    searched: date | None = None  # When the library's tracker was last searched for a report.
    control: bool = False  # Its case cannot work, so a pass means that shardproof is blind.
    race: bool = False  # Its case fails only now and then, so a pass says nothing.
    case: Case | None = None

    @model_validator(mode="after")
    def _has_a_case(self) -> "LedgerEntry":
        if self.case is None and self.systems != [COMMAND_SYSTEM]:
            raise ValueError('it needs a "case"')
        return self

    @model_serializer(mode="wrap")
    def _heading_first(self, serialize: Any) -> Any:
        fields = serialize(self)
        last = ("symptoms", "trigger", "case")
        return {name: fields[name] for name in sorted(fields, key=lambda name: name in last)}


def read_entry(path: Path) -> LedgerEntry:
    return json_files.read(path, LedgerEntry, "ledger entry", migrate=migrate_entry)


def load_ledger(folders: Iterable[Path], tested: System | None = None) -> list[LedgerEntry]:
    """An entry's words are checked if its systems are shipped ones, or the one being `tested`."""
    systems = all_systems() | ({tested.name: tested} if tested else {})
    words = offered_words(system.capabilities for system in systems.values())
    entries: list[LedgerEntry] = []
    for folder in dict.fromkeys(folder.resolve() for folder in folders):
        if not folder.is_dir():
            raise UsageError(f"the ledger {folder} is not a folder")
        for path in sorted(folder.glob("[!.]*.[jJ][sS][oO][nN]")):
            entries.append(entry := read_entry(path))
            try:
                if systems.keys() >= set(entry.systems):
                    _check_words(entry, words)
            except ValueError as error:
                raise UsageError(f"cannot read the ledger entry {path}: {error}") from None
    return entries


def _check_words(entry: LedgerEntry, words: Mapping[str, Collection[str]]) -> None:
    # An entry's own suite may be a user's.
    own = [entry.case.suite] if entry.case else []
    words = {**words, "suite": dict.fromkeys([*words["suite"], *own])}
    options = [fact for fact in words if fact.startswith(OPTION_PREFIX)]
    for conditions in entry.trigger, *entry.forms:
        for fact, condition in conditions.items():
            require_word("fact", fact, options if fact.startswith(OPTION_PREFIX) else None)
            for value in condition if isinstance(condition, list) else [condition]:
                require_word(fact, value, words.get(fact))
