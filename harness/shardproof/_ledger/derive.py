"""Describes a new finding as a pattern, from what shrinking could not take out of its case."""

import re
from typing import Any, NamedTuple

from shardproof._cases.case import PLAIN_NAMES, Case
from shardproof._cases.support import options_of
from shardproof._core.capabilities import Capabilities
from shardproof._ledger.facts import OPTION_PREFIX, facts_of
from shardproof._ledger.pattern import Pattern
from shardproof._state.difference import CheckpointFacts, Difference
from shardproof._state.error_summary import plain_words

_PLAIN_KEY_SIZE = 10
_EVENTS = (
    "overwrites",
    "followed",
    "overtaken",
    "rewound",
    "moved",
    "earlier_job",
    "live",
    "after_fault",
)
# Rows from the wrong save show as any of these, by what training did in between.
_OTHER_SAVES_ROWS = ["missing-rows", "extra-rows", "changed-bits"]


class Variations(NamedTuple):
    """How a shrunk case fared with other choices, which are no simpler than its own."""

    fails_unresharded: bool = False
    failing_optimizers: tuple[str, ...] = ()


NOT_VARIED = Variations()


def symptom_of(difference: Difference) -> dict[str, Any]:
    """What stays the same when a case is shrunk, or another case meets the same fault."""
    symptom: dict[str, Any] = {"kind": difference.kind, "step": difference.setting.step}
    past = difference.setting.past
    if past and not past.live and difference.kind in _OTHER_SAVES_ROWS:
        symptom["kind"] = _OTHER_SAVES_ROWS
    # Which part a fault hits is chance.
    if past and past.damage:
        symptom |= {"damage": past.damage, "file": past.file}
    elif past and past.fault:
        symptom |= {"interrupted": past.interrupted, "acknowledged": past.acknowledged}
    elif difference.part:
        symptom["part"] = difference.part.role
    if difference.kind == "crash":
        words = plain_words(difference.error or "")
        symptom["error"] = {"matches": "(?s)" + ".*".join(words[:6])}
    elif difference.kind == "assertion":
        symptom["error"] = difference.error
    return symptom


def derive_pattern(
    case: Case, differences: list[Difference], capabilities: Capabilities, variations: Variations
) -> Pattern:
    """The trigger is every way in which the case is not the plainest one."""
    options = options_of(case, capabilities)
    of_each_table = list(facts_of(case, differences[0], capabilities, {}))
    facts: dict[str, Any] = of_each_table[0]
    facts["resharded"] &= not variations.fails_unresharded
    trigger: dict[str, Any] = {}
    for name in options:
        value = facts[OPTION_PREFIX + name]
        if value != capabilities.options[name].simplest:
            trigger[OPTION_PREFIX + name] = {"max": value} if isinstance(value, int) else value
    if capabilities.optimizers[case.model.optimizer]:
        failing = {case.model.optimizer, *variations.failing_optimizers}
        trigger["optimizer"] = [name for name in capabilities.optimizers if name in failing]
    key_dtype, dtypes = next(iter(capabilities.row_dtypes.items()))
    plainest: dict[str, Any] = {
        "slots": "before",
        "resharded": False,
        "leftovers": False,
        "loader": None,
    }
    # One rank more than the other side has is all that resharding needs.
    most_ranks = 2 if facts["resharded"] else 1
    largest_plain = {"saved_ranks": most_ranks, "restored_ranks": most_ranks}
    largest_plain |= {"age.steps": 0, "age.saves": 0}
    if not capabilities.own_tables:
        largest_plain["tables"] = len(PLAIN_NAMES)
    tables = {(each["table.name"], each["table.lookalike"]) for each in of_each_table}
    if len(tables) == 1 and not capabilities.own_tables:
        plainest |= {
            "table.key_dtype": key_dtype,
            "table.dtype": dtypes[0],
            "table.lookalike": None,
        }
        largest_plain |= {"table.dim": capabilities.dim_step, "table.largest_key": _PLAIN_KEY_SIZE}
        if facts["table.name"] not in PLAIN_NAMES:
            trigger["table.name"] = facts["table.name"]
    trigger |= {name: facts[name] for name in plainest if facts[name] not in (None, plainest[name])}
    for name, largest in largest_plain.items():
        if (facts[name] or 0) > largest:
            trigger[name] = {"min": facts[name]}
    if past := differences[0].setting.past:
        trigger |= _history_trigger(case, past)
    if case.environments or case.is_filled_by_ranks or differences[0].setting.step == "check":
        trigger["suite"] = case.suite
    symptoms = {str(symptom): symptom for symptom in map(symptom_of, differences)}
    for symptom in symptoms.values():
        if symptom.get("part") == "table":
            symptom["part"] = ["table", "slot"]  # Shrinking drops the slots that share its fate.
    return Pattern.model_validate(
        {"symptoms": list(symptoms.values()), "trigger": trigger or {"saved_ranks": {"min": 1}}}
    )


def _history_trigger(case: Case, past: CheckpointFacts) -> dict[str, Any]:
    trigger: dict[str, Any] = {name: True for name in _EVENTS if getattr(past, name)}
    if case.spelling:
        trigger["spelling"] = case.spelling
    if marks := sorted(set(re.findall(r"[^a-z/]", past.path))):
        trigger["path"] = {"matches": f"[{re.escape(''.join(marks))}]"}
    if past.fault:
        # A kill and a full disk both leave a save unfinished, so the fault is no part of it.
        trigger["fault_rank"] = {"min": 1} if past.fault_rank else 0
    return trigger
