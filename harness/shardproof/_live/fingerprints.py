"""Takes the fingerprint of a live job. Each rank digests what it holds, and only sums travel."""

from __future__ import annotations

from typing import Any

from shardproof._live.job import LiveJob, LivePart
from shardproof._state.arrays import DenseArray
from shardproof._state.digest import digest_of_piece, digest_of_rows, total
from shardproof._state.fingerprints import (
    FORMAT,
    Fingerprint,
    TableSummary,
    label_of,
    layout_of,
    summary_of,
)
from shardproof._state.state import KeyedRows, Part, Variable

MISPLACED = "rows on the wrong rank"


def fingerprint_of(job: LiveJob) -> Fingerprint:
    summaries, labels = _summaries(job)
    addresses = {k: v for each in reversed(job.gather(job.addresses())) for k, v in each.items()}
    where = {label: addresses[part] for label, part in labels.items() if part in addresses}
    return Fingerprint(summaries, where, "job")


def check_fingerprint(line: str, job: LiveJob) -> None:
    expected = Fingerprint.read(line)
    if expected.source != "job":
        raise ValueError(
            "this is the fingerprint of saved files, and not of a job: "
            "`shardproof verify` compares a job with its files"
        )
    actual = _summaries(job)[0] if expected.format == FORMAT else job.old_summaries()
    if expected.format == 1:
        actual = {k: v for k, v in actual.items() if not k.startswith("hyperparameter ")}
    wanted = expected.parts
    lines = [
        f"{label} is {actual.get(label, 'absent')}, but should be {wanted.get(label, 'absent')}"
        for label in {**wanted, **actual}
        if not expected.accepts(label, actual.get(label))
    ]
    if any(label.startswith(("slot ", "dense-slot ")) for label in wanted.keys() - actual.keys()):
        lines.append("An optimizer that has not stepped has no slots: build them before restoring.")
    if lines:
        raise AssertionError("\n  ".join(["the state is not the one that was saved:", *lines]))


def _summaries(job: LiveJob) -> tuple[dict[str, str], dict[str, Part]]:
    """Returns each part's summary, and the part itself, by its label."""
    own, misplaced = {}, 0
    for each in job.parts():
        misplaced += each.misplaced
        if each.sharing != "first" or job.rank == 0:
            label = f"buffer {each.part.name}" if each.sharing == "any" else label_of(each.part)
            own[label] = each.part, _share_of(each)
    everyone = job.gather((own, misplaced))
    summaries, parts = {}, {}
    for label in sorted({label for shares, _ in everyone for label in shares}):
        held = [shares[label] for shares, _ in everyone if label in shares]
        parts[label], summaries[label] = held[0][0], _added_up([share for _, share in held])
    if misplaced := sum(count for _, count in everyone):
        summaries[MISPLACED] = str(misplaced)
    return summaries, parts


def _share_of(live: LivePart) -> Any:
    """Returns the summary if this rank holds the whole part, and otherwise what it adds to it."""
    contents = live.contents
    if isinstance(contents, KeyedRows) and live.sharing == "split":
        return TableSummary.of(contents, live.row_bytes), digest_of_rows(contents)
    array = contents.value if isinstance(contents, Variable) else None
    if isinstance(array, DenseArray) and array.size and not array.is_in_one_piece:
        digests = {x.start: digest_of_piece(x, array.grid, array.dtype) for x in array.pieces}
        return layout_of(array), digests
    return summary_of(contents, live.row_bytes)


def _added_up(shares: list[Any]) -> str:
    """Copies count once, unless they differ. The summary then lists them all."""
    summaries = {each for each in shares if isinstance(each, str)}
    partial = [each for each in shares if not isinstance(each, str)]
    for layout in {x._replace(rows=0) if isinstance(x, TableSummary) else x for x, _ in partial}:
        if isinstance(layout, TableSummary):
            whole = layout._replace(rows=sum(each.rows for each, _ in partial))
            summaries.add(whole.with_digest(total(digest for _, digest in partial)))
        elif pieces := {piece for _, digests in partial for piece in digests.items()}:
            summaries.add(f"{layout}, {total(digest for _, digest in pieces):016x}")
    return " or ".join(sorted(summaries)) or "held by no rank"
