"""Takes the fingerprint of saved files, and checks files against a fingerprint."""

from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any

from shardproof._core.errors import UsageError
from shardproof._core.progress import progress_bar
from shardproof._files.checksums import failures
from shardproof._files.contents import NO_CHECKSUM, Assumptions, Checkpoint
from shardproof._files.inspection import describe
from shardproof._files.matching import Matches, match, read_as_held, some_of
from shardproof._state.arrays import Advance, Damaged, DenseArray
from shardproof._state.fingerprints import (
    FORMAT,
    Fingerprint,
    TableSummary,
    label_of,
    layout_in,
    layout_of,
    summary_of,
)
from shardproof._state.state import Address, Part, Variable

_Summarise = Callable[[Part], str]


def fingerprint_of_files(files: Checkpoint) -> dict[str, Any]:
    """Returns the result as JSON."""
    with progress_bar(files.size + files.checked_size) as advance:
        files.problems += failures(files.checksums, advance)
        summarise = _summariser(files, advance)
        parts = {label_of(part): summarise(part) for part in files.state.parts}
    where = {label_of(each.part): Address(in_files=each.in_files) for each in files.tables}
    line = Fingerprint(dict(sorted(parts.items())), where, "files")
    verdict = "problems" if files.problems else "incomplete" if files.skipped else "no-problems"
    return {"format": 1, "verdict": verdict, **_described(files), "fingerprint": str(line)}


def check_files(
    read: Callable[[Assumptions], Checkpoint], given: Assumptions, expected: Fingerprint
) -> dict[str, Any]:
    """Returns the result as JSON."""
    if expected.format != FORMAT:
        raise UsageError(
            f"a fingerprint of format {expected.format} does not say where its parts are saved, so "
            "only shardproof.assert_fingerprint takes it; let the job print a new one"
        )
    tables = {k: table for k, v in expected.parts.items() if (table := TableSummary.read(v))}
    files = read_as_held(read, given, expected.where, tables)
    with progress_bar(files.size + files.checked_size) as advance:
        files.problems += failures(files.checksums, advance)
        summarise = _summariser(files, advance)
        found = _matches(files, expected, summarise)
        compared = [
            _result(expected, label, part, part and summarise(part))
            for label, part in found.items()
        ]
        used = set(found.values())
        unused = [part for part in files.state.parts if part not in used]
        if expected.source == "files":
            compared += [_result(expected, label_of(x), x, summarise(x)) for x in unused]
        elif unused:
            names = [part.full_name for part in unused]
            files.not_read.append(f"what the fingerprint does not list: {some_of(names)}")
    verdicts = {
        "different": any(each["differs"] for each in compared),
        "problems": files.problems,
        "incomplete": files.skipped or not compared,
        "equal": True,
    }
    verdict = next(name for name, applies in verdicts.items() if applies)
    return {"format": 1, "verdict": verdict, **_described(files), "compared": compared}


def _summariser(files: Checkpoint, advance: Advance) -> _Summarise:
    parts = files.state.parts

    @cache
    def summarise(part: Part) -> str:
        contents = parts[part]
        try:
            return summary_of(contents, getattr(contents, "row_bytes", 0), advance)
        except Damaged as damage:
            files.problems.append(str(damage))
            return "unreadable"

    return summarise


def _matches(
    files: Checkpoint, expected: Fingerprint, summarise: _Summarise
) -> dict[str, Part | None]:
    """Returns the stored part for each label that can be judged, or None if it is missing."""
    matches = match(files, expected.where, lambda x, part: not expected.accepts(x, summarise(part)))
    if expected.source == "files":
        stored = {part.name: part for part in files.state.parts if not part.is_sharded}
        return {x: matches.found.get(x) or stored.get(x.partition(" ")[2]) for x in expected.parts}
    if unsaved := [label for label in expected.parts if label not in expected.where]:
        files.not_read.append(f"what the job's framework does not save: {some_of(unsaved)}")
    elsewhere = _under_other_names(files, expected, matches)
    labels = (x for x in expected.parts if x in expected.where and x not in elsewhere)
    return {label: matches.found.get(label) for label in labels}


def _under_other_names(files: Checkpoint, expected: Fingerprint, matches: Matches) -> set[str]:
    """A group of which no name is found is missing, unless the files have room for its arrays.

    Then it may have been saved under names that shardproof cannot work out, so it is undecided.
    """
    used, labels = set(matches.found.values()), set[str]()
    unused = (x for part, x in files.state.parts.items() if part not in used)
    arrays = (x.value for x in unused if isinstance(x, Variable))
    room = Counter(layout_of(each) for each in arrays if isinstance(each, DenseArray))
    for group, own in matches.lost_groups.items():
        needed = Counter(filter(None, (layout_in(expected.parts.get(x, "")) for x in own)))
        if files.skipped or (needed and needed <= room):
            files.skipped[f"the {group}'s dense state"] = "the checkpoint has none of its names"
            labels.update(own)
    return labels


def _result(
    expected: Fingerprint, label: str, part: Part | None, found: str | None
) -> dict[str, Any]:
    return {
        "differs": not expected.accepts(label, found),
        "part": label,
        "saved_as": part and part.full_name,
        "expected": expected.parts.get(label),
        "found": found,
    }


def _described(files: Checkpoint) -> dict[str, Any]:
    """That a format has no checksum does not matter here, since a fingerprint is one."""
    start, _, end = NO_CHECKSUM.partition("{}")
    files.not_read = [x for x in files.not_read if not (x.startswith(start) and x.endswith(end))]
    return describe(files)
