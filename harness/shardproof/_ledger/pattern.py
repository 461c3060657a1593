"""A pattern is the symptoms and the trigger by which a finding is recognised.

Beside its conditions, a symptom may have `rule`, which names general rules, and `any`, which lists
alternatives. One of each must hold. So a symptom stands for several plain sets of conditions, which
are its forms. Everything else in the ledger works on forms, and need not know of rules.

Conditions are checked as they are read, since one on an unknown word would silently match nothing.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from itertools import product, starmap
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from shardproof._core.json_files import DictOf, ListOf, Record, fold_names
from shardproof._ledger.facts import Fact, FactDefinition, Facts, OfferedWords, definition_of
from shardproof._ledger.rules import RULES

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


def _checked_symptom(given: Any) -> Any:
    given = fold_names(given)
    if not isinstance(given, dict):
        return given
    checked = _checked_conditions({k: v for k, v in given.items() if k not in ("rule", "any")})
    if "rule" in given:
        checked["rule"] = _checked_rules(given["rule"])
    if "any" in given:
        checked["any"] = _checked_alternatives(given["any"], beside=checked)
    return {name: checked[name] for name in given}


def _checked_rules(given: Any) -> str | list[str]:
    if not _as_list(given) or not all(isinstance(each, str) for each in _as_list(given)):
        raise ValueError(f'"rule" is the name of a rule, or a list of names, not {given!r}')
    names = list(dict.fromkeys(each.strip().lower() for each in _as_list(given)))
    for name in names:
        require_word("rule", name, RULES)
    return names if isinstance(given, list) else names[0]


def _checked_alternatives(given: Any, beside: Collection[str]) -> list[Any]:
    if not (isinstance(given, list) and given and all(isinstance(x, dict) and x for x in given)):
        raise ValueError('"any" is a list of sets of conditions, and none of them may be empty')
    for name in (name for each in given for name in fold_names(each)):
        if name in ("rule", "any"):
            raise ValueError(f'"{name}" cannot be inside "any"')
        if name in beside:
            raise ValueError(f'{name} is tested both inside "any" and beside it')
    return list(map(_checked_conditions, given))


Conditions = Annotated[DictOf[str, Condition], BeforeValidator(_checked_conditions)]
Symptom = Annotated[
    DictOf[str, Condition | ListOf[DictOf[str, Condition]]], BeforeValidator(_checked_symptom)
]


class Pattern(Record):
    symptoms: ListOf[Symptom] = Field(min_length=1)
    trigger: Conditions = Field(min_length=1)

    @model_validator(mode="after")
    def _is_specific(self) -> "Pattern":
        for forms in map(_forms_of, self.symptoms):
            if not forms:
                raise ValueError("a symptom contradicts its rule, so it would match nothing")
            if any("kind" not in form for form in forms):
                raise ValueError('each symptom must name its "kind", or a "rule"')
        return self

    @property
    def forms(self) -> list[Conditions]:
        """The symptoms, with their rules and alternatives spelt out."""
        return [form for symptom in self.symptoms for form in _forms_of(symptom)]

    @property
    def required_facts(self) -> dict[str, Fact]:
        """Those that must have one value whichever symptom fits, by which it can be looked up."""
        first, *others = (form | self.trigger for form in self.forms)
        exact = {k: v for k, v in first.items() if not isinstance(v, Bounds | list)}
        return {k: v for k, v in exact.items() if all(k in x and x[k] == v for x in others)}

    def spelt_out(self) -> "Pattern":
        return Pattern.model_validate({"symptoms": self.forms, "trigger": self.trigger})

    def fits(self, fact_sets: Iterable[Facts]) -> bool:
        """Tells whether the trigger and a symptom both hold for one of these sets of facts."""
        triggered = [facts for facts in fact_sets if all_hold(self.trigger, facts)]
        return bool(triggered) and any(starmap(all_hold, product(self.forms, triggered)))


def _forms_of(symptom: Mapping[str, Any]) -> list[Conditions]:
    own = {name: test for name, test in symptom.items() if name not in ("rule", "any")}
    names = _as_list(symptom.get("rule", []))
    of_rules = [form for name in names for form in _forms_of_rule(name)] or [{}]
    alternatives = product(of_rules, symptom.get("any", [{}]))
    forms = (_joined(of_rule, own | alternative) for of_rule, alternative in alternatives)
    return [form for form in forms if form is not None]


@cache
def _forms_of_rule(name: str) -> list[Conditions]:
    return _forms_of(_checked_symptom(RULES[name]))


def _joined(of_rule: Conditions, own: Conditions) -> Conditions | None:
    """Requires both, so that a symptom can only narrow its rule. None means that nothing fits."""
    in_both = {name: _both(of_rule[name], own[name]) for name in of_rule.keys() & own.keys()}
    return None if [] in in_both.values() else of_rule | own | in_both


def _both(of_rule: Condition, own: Condition) -> Condition:
    """No rule has a regular expression, so two `Bounds` are both ranges."""
    if isinstance(of_rule, Bounds) and isinstance(own, Bounds):
        lowest = max((x.min for x in (of_rule, own) if x.min is not None), default=None)
        highest = min((x.max for x in (of_rule, own) if x.max is not None), default=None)
        is_empty = lowest is not None and highest is not None and lowest > highest
        return [] if is_empty else Bounds(min=lowest, max=highest)
    listed, other = (own, of_rule) if isinstance(of_rule, Bounds) else (of_rule, own)
    values: list[Fact] = [each for each in _as_list(listed) if _holds(other, each)]
    return values[0] if len(values) == 1 else values


def _as_list(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]


def all_hold(conditions: dict[str, Condition], facts: Facts) -> bool:
    return all(_holds(condition, facts.get(name)) for name, condition in conditions.items())


def _holds(condition: Condition, fact: Fact) -> bool:
    if isinstance(condition, Bounds):
        return condition.admits(fact)
    return fact in condition if isinstance(condition, list) else fact == condition
