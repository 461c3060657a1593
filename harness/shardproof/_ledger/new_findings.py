"""Describes a new finding as a pattern, by which it is named, met again and accepted.

The trigger is whatever shrinking could not take out of the case. The symptoms start broad, so that
other cases with the same fault are counted as one finding. They are narrowed to the harm that was
really seen before the finding can be accepted, so that its entry excuses no more than that.
"""

import re
from collections.abc import Collection, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from shardproof._cases.case import PLAIN_NAMES, Case
from shardproof._cases.support import options_of
from shardproof._check.difference import Difference
from shardproof._check.error_summary import plain_words
from shardproof._core.capabilities import Capabilities
from shardproof._ledger.facts import FACTS, OPTION_PREFIX, facts_of
from shardproof._ledger.pattern import Pattern, all_hold
from shardproof._ledger.rules import WRONG_ROWS
from shardproof._play.location import CheckpointFacts

_LIKE_ERRORS = 0.7  # The share of their words that two errors have in common.


class Variations(NamedTuple):
    """How a shrunk case fared with other choices, which are no simpler than its own."""

    fails_unresharded: bool = False
    failing_optimizers: tuple[str, ...] = ()


NOT_VARIED = Variations()


def symptom_of(difference: Difference) -> dict[str, Any]:
    """Returns what stays the same when a case is shrunk, or another case meets the same fault."""
    symptom: dict[str, Any] = {"kind": difference.kind, "step": difference.setting.step}
    past = difference.setting.past
    if past and not past.live and difference.kind in WRONG_ROWS:
        symptom["kind"] = WRONG_ROWS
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
    # Nothing can be said of a table that is the user's own, or that may be any of several.
    tables = {(each["table.name"], each["table.lookalike"]) for each in of_each_table}
    if capabilities.own_tables or len(tables) > 1:
        facts = {name: each for name, each in facts.items() if not name.startswith("table.")}
    elif facts["table.name"] not in PLAIN_NAMES:
        trigger["table.name"] = facts["table.name"]
    if capabilities.own_tables:
        del facts["tables"]
    trigger |= _beyond_the_plainest(facts, capabilities)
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


def _beyond_the_plainest(facts: dict[str, Any], capabilities: Capabilities) -> dict[str, Any]:
    trigger: dict[str, Any] = {}
    for name, fact in FACTS.items():
        if fact.plainest is None or (value := facts.get(name)) is None:
            continue
        plainest = fact.plainest(capabilities, facts)
        if fact.values is int and value > plainest:
            trigger[name] = {"min": value}
        elif fact.values is not int and value != plainest:
            trigger[name] = value
    return trigger


def _history_trigger(case: Case, past: CheckpointFacts) -> dict[str, Any]:
    trigger: dict[str, Any] = {}
    if case.spelling:
        trigger["spelling"] = case.spelling
    if marks := sorted(set(re.findall(r"[^a-z/]", past.path))):
        trigger["path"] = {"matches": f"[{re.escape(''.join(marks))}]"}
    if past.fault:
        # A kill and a full disk both leave a save unfinished, so the fault is no part of it.
        trigger["fault_rank"] = {"min": 1} if past.fault_rank else 0
    return trigger


class Reach(NamedTuple):
    """What one difference shows about the reach of its bug."""

    kind: str
    step: str
    part: str | None
    is_partial: bool
    lowest_rank: int | None
    highest_rank: int | None
    spares_last_rank: bool
    stale: bool
    holds: frozenset[str | None]  # Of each group of rows, the most specific description.
    whole_shards: bool
    in_damaged_file: bool

    @classmethod
    def of(cls, difference: Difference) -> "Reach":
        highest, setting = difference.highest_rank, difference.setting
        is_partial = 0 < difference.count < difference.total
        return cls(
            kind=difference.kind,
            step=setting.step,
            part=difference.part.role if difference.part else None,
            is_partial=is_partial,
            lowest_rank=difference.lowest_rank,
            highest_rank=highest,
            spares_last_rank=is_partial
            and highest is not None
            and highest < setting.saved_ranks - 1,
            stale=bool(difference.stale),
            holds=frozenset(next(iter(x.holds), None) for x in difference.pieces or [difference]),
            whole_shards=bool(difference.whole_shards),
            in_damaged_file=bool(difference.in_damaged_file),
        )


def narrowed(pattern: Pattern, reaches: Collection[Reach]) -> Pattern:
    """Narrows each symptom to what the cases that met it had in common. The others stay."""
    symptoms = []
    for symptom in pattern.forms:
        tests = {name: x for name, x in symptom.items() if name in ("kind", "step", "part")}
        shown = [each for each in reaches if all_hold(tests, each._asdict())]
        symptoms.append({**symptom, **_in_common(shown)} if shown else symptom)
    return Pattern.model_validate({"symptoms": symptoms, "trigger": pattern.trigger})


def _in_common(reaches: list[Reach]) -> dict[str, Any]:
    conditions: dict[str, Any] = {}
    if all(each.stale for each in reaches):
        conditions["stale"] = True
    else:  # Only another save's rows show as one kind or another by chance.
        conditions["kind"] = sorted({each.kind for each in reaches})
    holds = frozenset().union(*(each.holds for each in reaches))
    if not holds & {None, "other"}:
        conditions["holds"] = sorted(map(str, holds))
    if all(each.in_damaged_file for each in reaches):
        conditions["in_damaged_file"] = True
    if all(each.whole_shards and each.kind != "changed-bits" for each in reaches):
        conditions["whole_shards"] = True
    if all(each.lowest_rank for each in reaches):
        conditions["lowest_rank"] = {"min": 1}
    # If a rank's rows are all that there are, "some" would not fit the same bug.
    elif any(each.spares_last_rank for each in reaches) and all(
        x.highest_rank == 0 for x in reaches
    ):
        conditions["highest_rank"] = 0
    elif all(each.is_partial for each in reaches):
        conditions["rows"] = "some"
    return conditions


def look_alike(one: Sequence[Difference], other: Sequence[Difference]) -> bool:
    """Guesses whether two failures have one cause, from how they look.

    It serves where shrinking was cut short, which leaves triggers too particular to compare. It
    only groups what is reported as new, and excuses nothing.
    """
    if one[0].kind == other[0].kind == "crash":
        matcher = SequenceMatcher(
            None, plain_words(one[0].error or ""), plain_words(other[0].error or "")
        )
        return one[0].setting.step == other[0].setting.step and matcher.ratio() >= _LIKE_ERRORS
    # If no table is wrong, the same slot must be.
    slots = [{each.part.slot for each in x if each.part} for x in (one, other)]
    return _look(one[0]) == _look(other[0]) and bool(slots[0] & slots[1] or not any(slots))


def _look(difference: Difference) -> list[object]:
    setting, past = difference.setting, difference.setting.past
    events = [setting.leftovers, bool(past and past.live), bool(past and past.overtaken)]
    symptom = symptom_of(difference)
    if difference.kind in WRONG_ROWS:
        symptom["kind"] = "stale rows" if difference.stale else difference.kind
    return [symptom, not difference.stale and difference.holds[:1], *events]
