"""The ledger of known findings: a folder of JSON files, one an entry."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from shardproof import _files
from shardproof._cases.case import Case
from shardproof._errors import UsageError
from shardproof._files import Folded, Record, Word, fold_names
from shardproof._findings.facts import FACTS, OPTION_PREFIX, Fact, facts_of
from shardproof._state.difference import Difference

Severity = Annotated[Literal["silent", "crash", "waste"], Folded]


class Bounds(Record):
    """A test of a number by its range, or of a text by a regular expression."""

    min: int | None = None
    max: int | None = None
    matches: re.Pattern[str] | None = None

    @model_validator(mode="after")
    def _tests_something(self) -> "Bounds":
        if (self.matches is None) == (self.min is None and self.max is None):
            raise ValueError('give either "matches", or "min" and "max" or one of them')
        return self

    def admits(self, fact: Fact) -> bool:
        if self.matches:
            return isinstance(fact, str) and bool(self.matches.search(fact))
        return (
            isinstance(fact, int)
            and (self.min is None or fact >= self.min)
            and (self.max is None or fact <= self.max)
        )


Condition = Bounds | list[Fact] | Fact


def _known_facts(conditions: dict[str, Condition]) -> dict[str, Condition]:
    for name in conditions:
        if name not in FACTS and not name.startswith(OPTION_PREFIX):
            raise ValueError(f"unknown fact {name!r}; choose from {', '.join(FACTS)}, options.NAME")
    return conditions


Conditions = Annotated[
    dict[str, Condition], BeforeValidator(fold_names), AfterValidator(_known_facts)
]


class Entry(Record):
    format: Literal[1] = 1
    id: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.-]{0,99}$"), Folded]
    title: str
    system: Word
    releases: list[str] = Field(min_length=1)
    severity: Severity
    cause: str | None = None
    workaround: str | None = None
    upstream: str | None = None
    intended: bool = False
    symptoms: list[Conditions] = Field(min_length=1)
    trigger: Conditions = Field(min_length=1)
    case: Case

    @model_validator(mode="after")
    def _is_specific(self) -> "Entry":
        if any("kind" not in symptom for symptom in self.symptoms):
            raise ValueError('each symptom must name its "kind"')
        return self

    def describes(self, case: Case, difference: Difference, options: Mapping[str, Fact]) -> bool:
        """Whether symptom and trigger both fit. The release is for the caller to check."""
        return case.system == self.system and any(
            _all_hold(self.trigger, facts)
            and any(_all_hold(symptom, facts) for symptom in self.symptoms)
            for facts in facts_of(case, difference, options)
        )


def load_ledger(folders: Iterable[Path]) -> list[Entry]:
    entries: dict[str, Entry] = {}
    for folder in dict.fromkeys(folder.resolve() for folder in folders):
        if not folder.is_dir():
            raise UsageError(f"the ledger {folder} is not a folder")
        for path in sorted(folder.glob("[!.]*.[jJ][sS][oO][nN]")):
            entry = _files.read(path, Entry, "ledger entry")
            if entry.id in entries:
                raise UsageError(f"two ledger entries have the id {entry.id!r}; one is {path}")
            entries[entry.id] = entry
    return list(entries.values())


def _all_hold(conditions: dict[str, Condition], facts: dict[str, Fact]) -> bool:
    return all(_holds(condition, facts.get(name)) for name, condition in conditions.items())


def _holds(condition: Condition, fact: Fact) -> bool:
    if isinstance(condition, Bounds):
        return condition.admits(fact)
    return fact in condition if isinstance(condition, list) else fact == condition
