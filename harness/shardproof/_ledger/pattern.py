"""The symptoms and the trigger by which a finding is recognised.

Conditions are checked as they are read, since one on an unknown word would silently match nothing.
"""

import re
from collections.abc import Collection, Iterable
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from shardproof._core.json_files import DictOf, ListOf, Record, fold_names
from shardproof._ledger.facts import Fact, FactDefinition, OfferedWords, definition_of

_TYPES_IN_WORDS = {str: "text", int: "a whole number", bool: "true or false"}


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
    fact = definition_of(name)
    if isinstance(given, list):
        return [_checked_value(fact, each) for each in given]
    if not isinstance(given, dict | Bounds):
        return _checked_value(fact, given)
    bounds = Bounds.model_validate(given)
    if not issubclass(str if bounds.matches else bool, fact.types):
        test = '"matches"' if bounds.matches else '"min" or "max"'
        raise ValueError(f"{name} is {_describe_types(fact)}, so it cannot be tested with {test}")
    return bounds


def _checked_value(fact: FactDefinition, value: Fact) -> Fact:
    """Puts a word in lower case. Names, paths and errors are the user's, and stay as they are."""
    is_bit = bool in fact.types and value in (0, 1)  # These match false and true.
    if value is not None and not isinstance(value, fact.types) and not is_bit:
        raise ValueError(f"{fact.name} is {_describe_types(fact)}, not {value!r}")
    if isinstance(value, str) and fact.values is not str:
        value = value.strip().lower()
        if not isinstance(fact.values, type | OfferedWords):
            require_word(fact.name, value, fact.values)
    return value


def _describe_types(fact: FactDefinition) -> str:
    return " or ".join(_TYPES_IN_WORDS[each] for each in fact.types)


def require_word(fact: str, value: object, words: Collection[str] | None) -> None:
    if words is not None and isinstance(value, str) and value not in words:
        valid = ", ".join(words) or "whole numbers"
        raise ValueError(f"unknown {fact} {value!r}; choose from {valid}")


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
        """Tells whether the trigger and a symptom both hold for one of these sets of facts."""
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
