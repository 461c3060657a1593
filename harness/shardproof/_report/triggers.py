"""A finding's trigger in plain words."""

from collections.abc import Mapping

from shardproof._ledger.facts import OPTION_PREFIX
from shardproof._ledger.pattern import Bounds, Condition

_EVENTS = {
    "resharded": "the rank count changes",
    "leftovers": "another rank count has saved in the folder",
    "overwrites": "the checkpoint was saved over",
    "followed": "a later save went into the folder",
    "overtaken": "a later save in the folder had another prefix",
    "rewound": "a job had gone back to an older save",
    "moved": "the folder was moved or copied",
    "earlier_job": "an earlier job made the save",
    "live": "the restoring job has trained",
    "after_fault": "a fault had struck the folder",
}
_SUBJECTS = {
    "saved_ranks": "the number of saving ranks",
    "restored_ranks": "the number of restoring ranks",
    "fault_rank": "the rank that is interrupted",
    "tables": "the number of tables",
    "age.steps": "the job's count of steps",
    "age.saves": "the job's count of saves",
    "table.key_dtype": "the dtype of the keys",
    "table.largest_key": "the size of the largest key, in bits or bytes,",
    "table.lookalike": "the only difference from another table's name",
    "table.extends": "the character that joins its name to another table's",
    "path": "the checkpoint's path",
    "spelling": "the form of the path",
}


def describe_trigger(trigger: Mapping[str, Condition]) -> str:
    clauses = [_clause(fact, test) for fact, test in trigger.items()]
    if trigger == {"saved_ranks": Bounds(min=1)}:
        return "It happens even in the simplest case."
    return f"It happens when {' and '.join(filter(None, [', '.join(clauses[:-1]), clauses[-1]]))}."


def _clause(fact: str, test: Condition) -> str:
    if test is True and fact in _EVENTS:
        return _EVENTS[fact]
    if fact == "slots":
        return f"the slots are built {test} the restore"
    subject = _SUBJECTS.get(fact) or f"the {fact}".replace("table.", "table's ")
    return f"{subject.replace(OPTION_PREFIX, 'option ')} {_predicate(test)}"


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
