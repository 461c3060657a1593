"""Joins what the ranks hold into one state that does not depend on their count."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from shardproof._observer.records import Holder, SeenValue, Step
from shardproof._resume.watching.timeline import Moment
from shardproof._state.digest import total
from shardproof._state.dtypes import Array
from shardproof._state.exchange import from_file
from shardproof._state.fingerprints import TableSummary

UNJOINED = "each rank has its own"


def joined_moment(moment: Moment) -> Moment:
    """Returns it as the moment of a job of one rank. What cannot be joined has UNJOINED."""
    holders: dict[str, Holder] = {}
    copies: defaultdict[str, defaultdict[str, list[SeenValue]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for _, step in sorted(moment.items()):
        for holder in step.holders or ():
            holders.setdefault(holder.name, holder)
            for value in holder.values:
                copies[holder.name][value.key].append(value)
    whole = [x._replace(values=list(map(_joined, copies[k].values()))) for k, x in holders.items()]
    first = moment[min(moment)]
    return {0: Step(first.number, whole, None, first.is_late)}


def rows_of(value: SeenValue | None) -> Array:
    """Returns the key and the digest of each row. A row that is held twice is listed twice."""
    if not (value and value.rows):
        return np.zeros(0, [("key", "i8"), ("column", "i4"), ("digest", "u8")])
    rows = np.concatenate([from_file(each) for each in value.rows])
    if value.is_split:
        return rows
    # Ranks may hold copies of a piece, or some columns each.
    rows = np.unique(rows)
    starts = np.flatnonzero(np.r_[True, rows["key"][1:] != rows["key"][:-1]])
    whole: Array = rows[starts]
    whole["digest"] = np.add.reduceat(rows["digest"], starts)
    return whole


def _joined(copies: Sequence[SeenValue]) -> SeenValue:
    first = next((each for each in copies if each.size), copies[0])
    rows = [path for each in copies for path in each.rows]
    if first.is_split:
        summary, shown = _of_split_table(copies)
        return first._replace(summary=summary, shown=shown, rows=rows)
    summaries = {each.summary for each in copies if not each.share}
    # A rank may hold nothing of an array that is too small to be cut.
    if shares := [x.share for x in copies if x.share and (x.size or not summaries)]:
        pieces = {(tuple(at), count, digest) for *_, own in shares for at, count, digest in own}
        layout, cells, _ = shares[0]
        is_covered = sum(count for _, count, _ in pieces) == cells
        digest = total(digest for *_, digest in pieces)
        summaries.add(f"{layout}, {digest:016x}" if is_covered else UNJOINED)
    summary = first.summary if first.is_local and not shares else min(summaries)
    is_one = first.is_local or len(summaries) == 1
    return first._replace(summary=summary if is_one else UNJOINED, share=None, rows=rows)


def _of_split_table(shards: Sequence[SeenValue]) -> tuple[str, str]:
    summaries = [each.summary.partition(", of which") for each in shards]
    tables = [table for summary, *_ in summaries if (table := TableSummary.read(summary))]
    whole = tables[0]._replace(rows=sum(each.rows for each in tables))
    digest = total(int(summary[-16:], 16) for summary, *_ in summaries)
    astray = ", some on the wrong rank" if any(rest for *_, rest in summaries) else ""
    return whole.with_digest(digest) + astray, f"{whole.rows:,} rows{astray}"
