"""Compares a checkpoint's files with the job that has restored them."""

from collections.abc import Callable, Sequence
from typing import Any

from shardproof._core.progress import progress_bar
from shardproof._core.words import first_few
from shardproof._files.checksums import failures
from shardproof._files.contents import Assumptions, Checkpoint
from shardproof._files.matching import match, read_as_held, saved_in
from shardproof._files.notes import describe
from shardproof._files.roles import is_below_one_of
from shardproof._state.arrays import Advance
from shardproof._state.compare import compare
from shardproof._state.comparison import Comparison
from shardproof._state.exchange import Handed, from_file, joined
from shardproof._state.fingerprints import TableSummary, label_of
from shardproof._state.state import Address, KeyedRows, Part, State


def compare_with_job(
    read: Callable[[Assumptions], Checkpoint],
    by_rank: Sequence[Sequence[Handed]],
    ranks: int,
    faults: list[str],
) -> dict[str, Any]:
    """Returns the result as JSON. `by_rank` is empty if the restore failed."""
    job = joined(by_rank, from_file)
    handed = (each for own in by_rank for each in own if each["address"])
    addresses = {label_of(Part(*each["part"])): each["address"] for each in handed}
    tables = {
        label_of(part): TableSummary.of(table, table.shards[0].row_bytes)
        for part, table in job.parts.items()
        if isinstance(table, KeyedRows)
    }
    files = read_as_held(read, Assumptions(), addresses, tables)
    with progress_bar(files.size) as advance:
        files.problems += [*failures(files.checksums, advance), *faults]
        comparisons = _compare(files, job, saved_in(files, addresses), advance) if by_rank else []
    if files.tables and not any(table.rows for table in files.tables):
        files.problems.append("the files hold no rows, so there is nothing to verify")
    differs = files.problems or any(each.differs for each in comparisons)
    is_complete = comparisons and not files.skipped
    return {
        "format": 1,
        "verdict": "different" if differs else "equal" if is_complete else "incomplete",
        "ranks": ranks,
        **describe(files),
        "compared": [each.as_json() for each in comparisons],
    }


def _compare(
    files: Checkpoint, job: State, addresses: dict[str, Address], advance: Advance
) -> list[Comparison]:
    stored, held = files.state.parts, {label_of(part): part for part in job.parts}

    def compared(label: str, part: Part | None, advance: Advance = lambda _: None) -> Comparison:
        first = State({part: stored[part]} if part else {})
        second = State({part or held[label]: job.parts[held[label]]})
        return compare(first, second, advance=advance)[0]

    matches = match(files, addresses, lambda *pair: compared(*pair).differs)
    for group in matches.lost_groups:
        files.skipped[f"the {group}'s dense state"] = "the checkpoint has none of its names"
    left_out = {label for labels in matches.lost_groups.values() for label in labels}
    results = [
        compared(*pair, advance) for pair in matches.pairs(addresses) if pair[0] not in left_out
    ]
    # The job lists only the tables of the system under test, and not a vocabulary, for example.
    due = {table.part for table in files.tables if table.is_tfra}
    if not files.object_graph:  # A PyTorch optimizer that was not restored has no slots to list.
        weights = {part.name for part in job.parts if part.role == "weight"}
        due |= {x for x in stored if x.role == "dense-slot" or is_below_one_of(weights, x.name)}
    used = matches.used
    unused = [part for part in stored if part not in used]
    results += compare(State({part: stored[part] for part in unused if part in due}), State({}))
    if unlisted := [part.full_name for part in unused if part not in due]:
        files.not_read.append(f"what the job does not list: {first_few(unlisted)}")
    if unsaved := [part.name for label, part in held.items() if label not in addresses]:
        files.not_read.append(f"what the job's framework does not save: {first_few(unsaved)}")
    return results
