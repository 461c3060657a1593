"""Says in one sentence what the differences of a finding have in common."""

import re
from collections.abc import Sequence

from shardproof._check.difference import Difference, Holding
from shardproof._check.error_summary import error_summary
from shardproof._core.words import joined_with_and, plural

_HOLDS: dict[Holding, str] = {
    "previous-value": "is as the job had it before the restore",
    "another-save": "comes from another save",
    "zeros": "is all zeros",
    "first-column": "repeats its first element",
    "another-nan": "has other bits in its NaNs",
    "float16": "is rounded to float16",
    "cast": "is cast to another dtype",
    "another-key": "is the row of another key",
    "another-part": "belongs to another table or slot",
    "mixed-saves": "mixes two saves",
    "partly-previous": "is restored only in part",
    "flipped-bit": "has the bit that was flipped in the file",
    "one-bit-off": "differs in one bit",
}
_KINDS = {
    "missing-rows": "is missing",
    "missing-state": "does not exist",
    "diverged": "differs from that of a job that never stopped",
}
_CALLS = {
    "save": "the save",
    "next-save": "the next save",
    "restore": "the restore",
    "lookup": "a lookup after the restore",
    "train": "training",
    "resume": "training after the restore",
    "exit": "the job's exit",
}
_NAMED_PARTS = 2


def describe_pattern(differences: Sequence[Difference]) -> str:
    first = differences[0]
    if first.kind in ("crash", "hang"):
        return _describe_crash(first)
    if first.part is None:
        return first.title
    alike = [x for x in differences if x.part and _harm(x) == _harm(first)]
    if first.part.is_sharded and first.count:
        subject = _rows([each for each in alike if each.part and each.part.is_sharded])
    else:
        others = len(alike) - 1
        subject = f"{first.part}, like {others} more," if others else str(first.part)
    return f"{subject} {_harm(first)} {first.setting.moment}".rstrip()


def _describe_crash(crash: Difference) -> str:
    """The error's message may run over several sentences, so only its type is given."""
    what = _CALLS.get(crash.setting.step, "the job")
    if crash.kind == "hang":
        return f"{what} hangs"
    error = re.match(r"[\w.]+(?=:|$)", error_summary(crash.error or ""))
    return f"{what} fails with {error[0].rpartition('.')[2]}" if error else f"{what} fails"


def _harm(difference: Difference) -> str:
    if difference.kind == "misplaced-rows":
        return "is misplaced"
    if difference.kind == "extra-rows" or "never-saved" in difference.holds:
        return "is left from another save" if difference.stale else "should not exist"
    if difference.kind in _KINDS or "nothing" in difference.holds:
        return _KINDS.get(difference.kind, "is missing")
    if not difference.count:
        return "is wrong"
    return next((text for each, text in _HOLDS.items() if each in difference.holds), "has changed")


def _rows(alike: list[Difference]) -> str:
    parts = list(dict.fromkeys(each.part for each in alike if each.part))
    where = " and ".join(map(str, parts))
    if len(parts) > _NAMED_PARTS:
        roles = [part.role for part in parts]
        counts = {role: roles.count(role) for role in roles}
        where = " and ".join(plural(n, role) for role, n in counts.items())
        if len({part.name for part in parts}) == 1:
            table, slots = f"table {parts[0].name!r}", counts["slot"]
            where = (
                f"{table} and {slots} of its slots" if "table" in counts else f"{where} of {table}"
            )
    if all(each.count >= each.total and each.kind != "extra-rows" for each in alike):
        return f"every row of {where}"
    if ranks := _wholly_wrong_ranks(alike):
        listed = joined_with_and(list(map(str, ranks)))
        setting = alike[0].setting
        is_resharded = setting.restored_ranks not in (None, setting.saved_ranks)
        saved = " saved" if is_resharded and alike[0].kind == "missing-rows" else ""
        return f"every row of {where}{saved} on rank{'s' if ranks[1:] else ''} {listed}"
    count = sum(each.count for each in alike)
    return f"one row of {where}" if count == 1 else f"each of {count:,} rows of {where}"


def _wholly_wrong_ranks(alike: list[Difference]) -> list[int]:
    """Gives none unless each rank has all its rows wrong, or none, and some rank has none."""
    pictures = [each.picture for each in alike]
    counts = [rank for picture in pictures if picture for rank in picture.ranks]
    wrong = {each.rank for each in counts if each.differ}
    is_clear = all(each.differ == each.rows for each in counts if each.rank in wrong)
    is_some = any(each.rank not in wrong for each in counts)
    return sorted(wrong) if all(pictures) and is_clear and is_some else []
