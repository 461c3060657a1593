"""Narrows a finding's symptoms to the harm that was seen, so that accepting it excuses no more."""

from collections.abc import Collection
from typing import Any, NamedTuple

from shardproof._ledger.pattern import Pattern, all_hold
from shardproof._state.difference import Difference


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
    """`reaches` are of every case that met the finding. A symptom that none of them shows stays."""
    symptoms = []
    for symptom in pattern.symptoms:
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
