"""A pattern: the symptoms and trigger by which a finding is recognised."""

import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from shardproof._core.json_files import DictOf, ListOf, Record, fold_names
from shardproof._ledger.facts import CHANGED_PREFIX, FACTS, OPTION_PREFIX, Fact
from shardproof._ledger.vocabulary import checked_value, describe_types, types_of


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


Condition = Bounds | ListOf[Fact] | Fact


def _checked(name: str, given: Any) -> Condition:
    if name not in FACTS and not name.startswith((OPTION_PREFIX, CHANGED_PREFIX)):
        raise ValueError(f"unknown fact {name!r}; choose from {', '.join(FACTS)}")
    if isinstance(given, list):
        return [checked_value(name, each) for each in given]
    if not isinstance(given, dict | Bounds):
        return checked_value(name, given)
    bounds = Bounds.model_validate(given)
    if not issubclass(str if bounds.matches else bool, types_of(name)):
        test = '"matches"' if bounds.matches else '"min" or "max"'
        raise ValueError(f"{name} is {describe_types(name)}, so it cannot be tested with {test}")
    return bounds


def _checked_conditions(given: Any) -> Any:
    given = fold_names(given)
    return {k: _checked(k, v) for k, v in given.items()} if isinstance(given, dict) else given


Conditions = Annotated[DictOf[str, Condition], BeforeValidator(_checked_conditions)]


class Pattern(Record):
    symptoms: ListOf[Conditions] = Field(min_length=1)
    trigger: Conditions = Field(min_length=1)

    @model_validator(mode="after")
    def _is_specific(self) -> "Pattern":
        if any("kind" not in symptom for symptom in self.symptoms):
            raise ValueError('each symptom must name its "kind"')
        return self

    def fits(self, fact_sets: Iterable[dict[str, Fact]]) -> bool:
        """Whether the trigger and a symptom both hold for one of these sets of facts."""
        return any(
            all_hold(self.trigger, facts) and any(all_hold(each, facts) for each in self.symptoms)
            for facts in fact_sets
        )


def all_hold(conditions: dict[str, Condition], facts: dict[str, Fact]) -> bool:
    return all(_holds(condition, facts.get(name)) for name, condition in conditions.items())


def _holds(condition: Condition, fact: Fact) -> bool:
    if isinstance(condition, Bounds):
        return condition.admits(fact)
    return fact in condition if isinstance(condition, list) else fact == condition
