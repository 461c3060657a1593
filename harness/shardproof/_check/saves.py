"""Compares the rows that a job lists with the bytes that were put into it.

A job's own listing cannot vouch for itself: a system may alter rows on the way in or out.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from shardproof._check.difference import Difference, Location
from shardproof._check.snapshots import compare
from shardproof._rank.arrays import widened
from shardproof._state.dtypes import is_float, numpy_dtype
from shardproof._state.snapshot import Snapshot
from shardproof._state.state import Copy, KeyedRows, Part, RowKey


def check_planted(
    table: str, dtype: str, rows: Mapping[RowKey, bytes], listed: Snapshot, setting: Location
) -> Iterator[Difference]:
    part = Part("table", table)
    held = listed.parts[part]
    if is_float(dtype) and held.dtype == "float64" != dtype:  # An adapter may list them widened.
        rows = {k: widened(np.frombuffer(v, numpy_dtype(dtype))).tobytes() for k, v in rows.items()}
        dtype = held.dtype
    found = {key: held.copies[key][:1] for key in rows if key in held.copies}
    wanted = {key: [Copy(copies[0].rank, rows[key])] for key, copies in found.items()}
    expected = Snapshot({part: KeyedRows.of_copies(dtype, wanted)}, listed.ranks)
    actual = Snapshot({part: KeyedRows.of_copies(held.dtype, found)}, listed.ranks, listed.moments)
    for each in compare(expected, actual, setting):
        wrong = tuple((key, rows[key]) for key in each.keys or rows)
        problem = f"{each.problem} since they were put in, with no save or restore"
        yield each.model_copy(update={"problem": problem}).shown_by(expected=(), rows=wrong)
