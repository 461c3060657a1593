"""Says a finding's trigger in plain words."""

from collections.abc import Mapping

from shardproof._core.words import joined_with_and
from shardproof._ledger.facts import definition_of
from shardproof._ledger.pattern import Bounds, Condition


def describe_trigger(trigger: Mapping[str, Condition]) -> str:
    clauses = [_clause(fact, test) for fact, test in trigger.items()]
    if trigger == {"saved_ranks": Bounds(min=1)}:
        return "It happens even in the simplest case."
    return f"It happens when {joined_with_and(clauses)}."


def _clause(name: str, test: Condition) -> str:
    fact = definition_of(name)
    subject = f"the {name}".replace("table.", "table's ")
    if fact.wording and fact.values is bool:
        return fact.wording if test is True else f"{subject} {_predicate(test)}"
    if fact.wording and "{}" in fact.wording:
        return fact.wording.format(test)
    return f"{fact.wording or subject} {_predicate(test)}"


def _predicate(test: Condition) -> str:
    if isinstance(test, list):
        return f"is {' or '.join(map(repr, test))}"
    if not isinstance(test, Bounds):
        return f"is {test!r}"
    if test.matches:
        return f"matches {test.matches.pattern}"
    if test.min is not None and test.max is not None:
        return f"is from {test.min:,} to {test.max:,}"
    return f"is {test.min:,} or more" if test.max is None else f"is {test.max:,} or less"
