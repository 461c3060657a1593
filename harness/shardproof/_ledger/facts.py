"""The facts about one difference that a ledger entry can test."""

import re
from collections.abc import Iterator, Mapping
from itertools import product

from shardproof._cases.case import Case, Table
from shardproof._cases.support import options_of
from shardproof._core.capabilities import Capabilities
from shardproof._state.difference import CheckpointFacts, Difference
from shardproof._state.state import RowKey

Fact = bool | int | str | None

FACTS = (
    "kind",
    "suite",
    "step",
    "part",
    "name",
    "slot",
    "rows",
    "stale",
    "error",
    "log",
    "saved_ranks",
    "restored_ranks",
    "resharded",
    "leftovers",
    "resaved",
    "slots",
    "loader",
    "smallest_key",
    "lowest_rank",
    "highest_rank",
    "holds",
    "whole_shards",
    "cut_shard",
    "in_damaged_file",
    "flipped_key",
    "was_written",
    "own_rows",
    "trained",
    "ever_trained",
    "slot_differs",
    "blank_slot",
    "rows_hit",
    "parts_hit",
    "leaked_file",
    "optimizer",
    "spelling",
    "tables",
    "age.steps",
    "age.saves",
    # The first is an option, and the second another value of `file`.
    *(name for name in CheckpointFacts.model_fields if name not in ("save_path", "other_file")),
    "table.name",
    "table.dim",
    "table.rows",
    "table.dtype",
    "table.key_dtype",
    "table.lookalike",
    "table.extends",
    "table.largest_key",
)
OPTION_PREFIX = "options."
CHANGED_PREFIX = "changed."


def facts_of(
    case: Case, difference: Difference, capabilities: Capabilities, changed: Mapping[str, bool]
) -> Iterator[dict[str, Fact]]:
    """One set of facts for the table that differed; for a crash, one for each table.

    A fact with several values, such as `holds`, gives one set for each of them. `changed` says,
    of an upgrade, which of the environments' versions differ.
    """
    setting, part = difference.setting, difference.part
    shared: dict[str, Fact] = {
        "kind": difference.kind,
        "step": setting.step,
        "part": part.role if part else None,
        "name": part.name if part else None,
        "slot": part.slot if part else None,
        "rows": _extent(difference),
        "stale": difference.stale,
        "error": difference.error,
        "log": difference.log if difference.error else None,
        "restored_ranks": setting.restored_ranks,
        "leftovers": setting.leftovers,
        "resaved": setting.resaved,
        "slots": setting.slots,
        "loader": setting.loader,
        "smallest_key": min(map(_key_size, difference.keys), default=None),
        "lowest_rank": difference.lowest_rank,
        "highest_rank": difference.highest_rank,
        "whole_shards": difference.whole_shards,
        "cut_shard": difference.cut_shard,
        "in_damaged_file": difference.in_damaged_file,
        "flipped_key": difference.flipped_key,
        "was_written": difference.was_written,
        "own_rows": difference.own_rows,
        "trained": difference.trained,
        "ever_trained": difference.ever_trained,
        "slot_differs": difference.slot_differs,
        "blank_slot": difference.blank_slot,
        "rows_hit": difference.count,
        "parts_hit": difference.parts_hit,
        # Of several files, each is matched as a piece, so that one cannot excuse the others.
        "leaked_file": leaked[0] if len(leaked := difference.leaked_files) == 1 else None,
        "suite": case.suite,
        "spelling": case.spelling,
        "optimizer": case.model.optimizer,
        "tables": len(case.model.tables),
        "age.steps": case.age.steps if case.age else 0,
        "age.saves": case.age.saves if case.age else 0,
        **{OPTION_PREFIX + name: value for name, value in options_of(case, capabilities).items()},
        **{CHANGED_PREFIX + name: value for name, value in changed.items()},
    }
    if past := setting.past:
        shared |= past.model_dump(exclude={"file", "other_file"})
        shared[OPTION_PREFIX + "save_path"] = past.save_path
    files = [past.file, *filter(None, [past.other_file])] if past else [None]
    # After a fault a restore may give an older save, whose bugs depend on its own rank count.
    rank_counts = dict.fromkeys(
        filter(None, [setting.saved_ranks, difference.evidence.older_ranks])
    )
    for table in case.model.tables:
        if part and part.is_sharded and part.name != table.name:
            continue
        lookalikes = list(_lookalikes(table, case)) or [None]
        marks = list(_extension_marks(table, case)) or [None]
        holdings = difference.holds or [None]
        for lookalike, mark, holds, ranks, file in product(
            lookalikes, marks, holdings, rank_counts, files
        ):
            yield shared | {
                "file": file,
                "saved_ranks": ranks,
                "resharded": setting.restored_ranks not in (None, ranks),
                "holds": holds,
                "table.name": table.name,
                "table.dim": table.dim,
                "table.rows": table.rows,
                "table.dtype": table.dtype,
                "table.key_dtype": table.key_dtype,
                "table.lookalike": lookalike,
                "table.extends": mark,
                "table.largest_key": max(map(_key_size, case.keys(table.name)), default=None),
            }


def _key_size(key: RowKey) -> int:
    """Bytes of a string, or bits of an integer: all 64 if it is negative."""
    if isinstance(key, str):
        return len(key.encode())
    return ((key or 0) % 2**64).bit_length()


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


def _extension_marks(table: Table, case: Case) -> Iterator[str | None]:
    """For each other name that this one starts with, the character that follows it."""
    for other in case.model.tables:
        if other.name != table.name and table.name.startswith(other.name):
            yield table.name[len(other.name)]
