"""The facts about one difference that a ledger entry can test."""

import re
from collections.abc import Iterator, Mapping

from shardproof._cases.case import Case, Table
from shardproof._state.difference import Difference

Fact = bool | int | str | None

FACTS = (
    "kind",
    "step",
    "part",
    "rows",
    "error",
    "saved_ranks",
    "restored_ranks",
    "resharded",
    "slots",
    "optimizer",
    "table.name",
    "table.dim",
    "table.dtype",
    "table.key_dtype",
    "table.lookalike",
)
OPTION_PREFIX = "options."


def facts_of(
    case: Case, difference: Difference, options: Mapping[str, Fact]
) -> Iterator[dict[str, Fact]]:
    """One set of facts for the table that differed; for a crash, one for each table."""
    setting, part = difference.setting, difference.part
    shared: dict[str, Fact] = {
        "kind": difference.kind,
        "step": setting.step,
        "part": part.role if part else None,
        "rows": _extent(difference),
        "error": difference.error,
        "saved_ranks": setting.saved_ranks,
        "restored_ranks": setting.restored_ranks,
        "resharded": setting.restored_ranks not in (None, setting.saved_ranks),
        "slots": setting.slots,
        "optimizer": case.model.optimizer,
        **{OPTION_PREFIX + name: value for name, value in options.items()},
    }
    for table in case.model.tables:
        if part and part.is_sharded and part.name != table.name:
            continue
        for lookalike in list(_lookalikes(table, case)) or [None]:
            yield shared | {
                "table.name": table.name,
                "table.dim": table.dim,
                "table.dtype": table.dtype,
                "table.key_dtype": table.key_dtype,
                "table.lookalike": lookalike,
            }


def _extent(difference: Difference) -> str | None:
    if not difference.count:
        return None
    return "all" if difference.count >= difference.total else "some"


def _lookalikes(table: Table, case: Case) -> Iterator[str | None]:
    """For each name that differs only in case or punctuation, the differing characters, sorted."""

    def letters(name: str) -> str:
        return re.sub(r"\W", "_", name.lower())

    for other in case.model.tables:
        if other.name != table.name and letters(other.name) == letters(table.name):
            pairs = zip(table.name, other.name, strict=False)
            yield "".join(sorted({each for pair in pairs if pair[0] != pair[1] for each in pair}))
