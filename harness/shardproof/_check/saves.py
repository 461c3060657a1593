"""Checks what is seen around a save: the rows that were put in, the index, and what was pruned."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from shardproof._check.difference import Difference, Evidence
from shardproof._check.snapshots import differences_between
from shardproof._play.history import Indexed, LeftOver, Planted, Play
from shardproof._play.location import Location
from shardproof._rank.adapter import Index
from shardproof._rank.arrays import widened
from shardproof._state.dtypes import is_float, numpy_dtype
from shardproof._state.snapshot import Snapshot
from shardproof._state.state import Copy, KeyedRows, Part


def altered_rows(play: Play) -> list[Difference]:
    """Compares the rows that a job lists with the bytes that were put into it.

    A job's own listing cannot vouch for itself: a system may alter rows on the way in or out.
    """
    return [each for planted in play.of(Planted) for each in _altered(planted)]


def index_errors(play: Play) -> list[Difference]:
    """A checkpoint's index must name each weight once, in the file that holds it."""
    return [
        each.shown_by(moment=event.moment)
        for event in play.of(Indexed)
        for each in check_index(event.index, event.setting)
    ]


def leaks(play: Play) -> list[Difference]:
    return [
        Difference(
            kind="leaked-files",
            setting=each.setting,
            problem=f"the pruned {str(each.checkpoint)!r} left {len(each.files)} of its files",
            log="\n".join(map(str, each.files)),
            evidence=Evidence(each.moment),
        )
        for each in play.of(LeftOver)
    ]


def _altered(planted: Planted) -> Iterator[Difference]:
    table, dtype, rows, listed = planted.table, planted.dtype, planted.rows, planted.listed
    setting = Location(step="plant", saved_ranks=listed.ranks)
    part = Part("table", table)
    held = listed.parts[part]
    if is_float(dtype) and held.dtype == "float64" != dtype:  # An adapter may list them widened.
        rows = {k: widened(np.frombuffer(v, numpy_dtype(dtype))).tobytes() for k, v in rows.items()}
        dtype = held.dtype
    found = {key: held.copies[key][:1] for key in rows if key in held.copies}
    wanted = {key: [Copy(copies[0].rank, rows[key])] for key, copies in found.items()}
    expected = Snapshot({part: KeyedRows.of_copies(dtype, wanted)}, listed.ranks)
    actual = Snapshot({part: KeyedRows.of_copies(held.dtype, found)}, listed.ranks, listed.moments)
    for each in differences_between(expected, actual, setting):
        wrong = tuple((key, rows[key]) for key in each.keys or rows)
        problem = f"{each.problem} since they were put in, with no save or restore"
        yield each.model_copy(update={"problem": problem}).shown_by(expected=(), rows=wrong)


def check_index(index: Index, setting: Location) -> list[Difference]:
    listed, held = ({(name, file) for name, file in x} for x in (index["listed"], index["held"]))
    wrong = {
        "to a file that lacks it": {name for name, _ in listed - held},
        "to no file, or another than holds it": {name for name, _ in held - listed},
        "more than once": _repeated(index["listed"]),
    }
    return [
        Difference(
            kind="misplaced-rows",
            setting=setting,
            problem=f"the index assigns {min(names)!r} {problem}",
            count=len(names),
            total=len(held),
        )
        for problem, names in wrong.items()
        if names
    ]


def _repeated(pairs: list[list[str]]) -> set[str]:
    return {name for name, count in Counter(name for name, _ in pairs).items() if count > 1}
