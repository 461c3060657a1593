"""Compares a checkpoint's files with the job that has restored them."""

import glob
import re
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

from shardproof._core.progress import progress_bar
from shardproof._files.checksums import failures
from shardproof._files.contents import Assumptions, Checkpoint
from shardproof._files.diff import compare_checkpoints
from shardproof._files.files import StoredPiece, whole
from shardproof._files.formats.tfra import read_tables
from shardproof._files.inspection import describe
from shardproof._files.matching import Names, ways_to_match
from shardproof._rank.variables import Stored
from shardproof._state.arrays import DenseArray
from shardproof._state.compare import Advance, compare
from shardproof._state.comparison import Comparison
from shardproof._state.dtypes import cell_size
from shardproof._state.state import Part, State, Variable

_MOST_LISTED = 10
_SLOT = re.compile(r"\.(exp_avg|exp_avg_sq|exp_inf|sum|square_avg|momentum_buffer|momentum\d)$")


@dataclass
class LiveJob:
    tables: Path  # The folder into which its ranks wrote their keyed rows.
    ranks: int
    faults: list[str] = field(default_factory=list)
    variables: list[list[Stored]] | None = None  # By rank. None if the restore failed.


def compare_with_job(files: Checkpoint, job: LiveJob, given: Assumptions) -> dict[str, Any]:
    """The result as JSON."""
    comparisons = []
    with progress_bar(files.size + files.checked_size) as advance:
        files.problems += [*failures(files.checksums, advance), *job.faults]
        if job.variables is not None:
            comparisons += _compare_tables(files, job, given, advance)
            comparisons += _compare_variables(files, job.variables, advance)
    if files.tables and not any(table.rows for table in files.tables):
        files.problems.append("the files hold no rows, so there is nothing to verify")
    differs = files.problems or any(each.differs for each in comparisons)
    is_complete = comparisons and not files.skipped
    return {
        "format": 1,
        "verdict": "different" if differs else "equal" if is_complete else "incomplete",
        "ranks": job.ranks,
        **describe(files),
        "compared": [each.as_json() for each in comparisons],
    }


def _compare_tables(
    files: Checkpoint, job: LiveJob, given: Assumptions, advance: Advance
) -> list[Comparison]:
    names = [
        x for x in files.table_names if any(job.tables.glob(f"{glob.escape(x.in_files)}_mht_*"))
    ]
    live = read_tables(job.tables, given, names) if any(job.tables.iterdir()) else Checkpoint("")
    files.problems += [f"in the job, {x}" for x in live.problems if x not in files.problems]
    # The job lists only the tables of the system under test, and not a vocabulary, for example.
    listed = {table.part.name for table in live.tables}
    tables = [x for x in files.tables if x.part.name in listed or x.is_tfra]
    files.not_read += (
        f"{x.part}, which the job does not list" for x in files.tables if x not in tables
    )
    return compare_checkpoints(Checkpoint("", tables), live, advance)


def _compare_variables(
    files: Checkpoint, by_rank: list[list[Stored]], advance: Advance
) -> list[Comparison]:
    comparisons, used = [], set[str]()
    for group, listed in groupby(sorted(by_rank[0], key=_group_of), key=_group_of):
        variables = list(listed)
        attempts = [
            (names, [_compare_variable(x, names, files, by_rank, advance) for x in variables])
            for names in ways_to_match(variables, files) or [{}]
        ]
        names, results = min(attempts, key=lambda x: sum(each.differs for each in x[1]))
        if not names:
            files.skipped[f"the {group}'s dense state"] = "the checkpoint has none of its names"
        comparisons += results if names else []
        used.update(names.values())
    # A PyTorch optimizer that was not restored has no slots to list.
    for name in (each for each in files.weights if each not in used and _SLOT.search(each)):
        comparisons += compare(
            State({Part("weight", name): Variable.of(files.weights[name])}), State({})
        )
        used.add(name)
    if unused := [name for name in [*files.weights, *files.values] if name not in used]:
        more = f" and {len(unused) - _MOST_LISTED} more" * (len(unused) > _MOST_LISTED)
        files.not_read.append(
            f"what the job does not list: {', '.join(unused[:_MOST_LISTED])}{more}"
        )
    return comparisons


def _compare_variable(
    variable: Stored, names: Names, files: Checkpoint, by_rank: list[list[Stored]], advance: Advance
) -> Comparison:
    """With the first rank's copy that differs, if any does."""
    name = names.get(variable["name"], "")
    stored = files.weights.get(name) or files.values.get(name)
    part = Part("weight" if variable["text"] is None else "value", name or variable["name"])
    copies = [
        (at, x) for at, rank in enumerate(by_rank) for x in rank if x["name"] == variable["name"]
    ]
    live = Variable(variable["dtype"], [(at, _contents(x)) for at, x in copies])
    saved = State({part: Variable.of(stored)} if stored else {})
    return compare(saved, State({part: live}), advance=advance)[0]


def _contents(variable: Stored) -> DenseArray | str:
    region, dtype = whole(Path(variable["file"]), may_be_empty=True), variable["dtype"]
    piece = StoredPiece.at(region, tuple(variable["shape"]), cell_size(dtype))
    return variable["text"] or DenseArray.whole(variable["name"], dtype, piece)


def _group_of(variable: Stored) -> str:
    return variable["group"]
