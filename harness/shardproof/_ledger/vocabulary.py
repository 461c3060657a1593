"""The values that a fact can have. A condition on any other would silently match nothing."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, get_args

from shardproof._cases.case import Spelling
from shardproof._cases.steps import Fault, Harm
from shardproof._core.capabilities import System
from shardproof._ledger.facts import OPTION_PREFIX, Fact
from shardproof._state.difference import HOLDINGS, Kind
from shardproof._state.state import ROLES

_STEPS = "plant save index restore untouched lookup train resume chain prune next-save exit check"
WORDS: dict[str, Collection[str]] = {
    "kind": get_args(Kind),
    "step": _STEPS.split(),
    "part": ROLES,
    "rows": ("all", "some"),
    "holds": HOLDINGS,
    "slots": ("before", "after"),
    "spelling": get_args(Spelling),
    "damage": get_args(Harm),
    "fault": get_args(Fault),
    "table.key_dtype": ("int64", "int32", "string"),
}
_WORDS_CHECKED_LATER = ("optimizer", "file", "table.dtype", "suite", "loader")
_TEXTS = (
    *("name", "slot", "error", "log", "path", "leaked_file"),
    *("table.name", "table.lookalike", "table.extends"),
)
_NUMBERS = (
    *(
        "saved_ranks",
        "restored_ranks",
        "lowest_rank",
        "highest_rank",
        "fault_rank",
        "earlier_saves",
    ),
    *("rows_hit", "parts_hit", "smallest_key", "table.dim", "table.rows", "table.largest_key"),
    *("tables", "age.steps", "age.saves"),
)
_IN_WORDS = {str: "text", int: "a whole number", bool: "true or false"}


def types_of(fact: str) -> tuple[type, ...]:
    if fact.startswith(OPTION_PREFIX):
        return str, int
    if fact in (*WORDS, *_WORDS_CHECKED_LATER, *_TEXTS):
        return (str,)
    return (int,) if fact in _NUMBERS else (bool,)


def describe_types(fact: str) -> str:
    return " or ".join(_IN_WORDS[each] for each in types_of(fact))


def checked_value(fact: str, value: Fact) -> Fact:
    """With a word in lower case. Names, paths and errors are the user's, and stay as they are."""
    types = types_of(fact)
    is_bit = bool in types and value in (0, 1)  # These match false and true.
    if value is not None and not isinstance(value, types) and not is_bit:
        raise ValueError(f"{fact} is {describe_types(fact)}, not {value!r}")
    if isinstance(value, str) and fact not in _TEXTS:
        value = value.strip().lower()
        require_word(fact, value, WORDS.get(fact))
    return value


def require_word(fact: str, value: object, words: Collection[str] | None) -> None:
    if words is not None and isinstance(value, str) and value not in words:
        valid = ", ".join(words) or "whole numbers"
        raise ValueError(f"unknown {fact} {value!r}; choose from {valid}")


def words_of_systems(systems: Iterable[System]) -> dict[str, Collection[str]]:
    """For each fact that depends on the system, the words that any of these has."""
    words: defaultdict[str, dict[str, Any]] = defaultdict(dict, file={"other": None})
    for capabilities in (system.capabilities for system in systems):
        found = {
            "optimizer": capabilities.optimizers,
            "loader": capabilities.loaders,
            "file": capabilities.storage.file_kinds if capabilities.storage else (),
            "table.dtype": [
                dtype for dtypes in capabilities.row_dtypes.values() for dtype in dtypes
            ],
            **{
                OPTION_PREFIX + name: option.weights
                for name, option in capabilities.options.items()
            },
        }
        for fact, values in found.items():
            words[fact] |= dict.fromkeys(each for each in values if isinstance(each, str))
    return dict(words)
