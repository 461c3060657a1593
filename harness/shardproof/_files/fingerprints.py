"""Takes the fingerprint of saved files, and checks files against a fingerprint."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from shardproof._core.errors import UsageError
from shardproof._core.progress import progress_bar
from shardproof._core.words import first_few
from shardproof._files.checksums import failures
from shardproof._files.contents import NO_CHECKSUM, Assumptions, Checkpoint
from shardproof._files.left_out import BOOKKEEPING
from shardproof._files.matching import Matches, match, read_as_held, saved_in
from shardproof._files.notes import describe
from shardproof._files.settings import is_only_structure, why_left_out
from shardproof._state.arrays import Advance, Damaged
from shardproof._state.fingerprints import (
    FORMAT,
    Fingerprint,
    TableSummary,
    label_of,
    summary_of,
)
from shardproof._state.state import Address, Part

_Summarise = Callable[[Part], str]


def fingerprint_of_files(files: Checkpoint) -> dict[str, Any]:
    """Returns the result as JSON."""
    _drop_what_diff_leaves_out(files)
    with progress_bar(files.size) as advance:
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
    if expected.source == "files":
        _drop_what_diff_leaves_out(files)
    expected = expected._replace(where=saved_in(files, expected.where))
    with progress_bar(files.size) as advance:
        files.problems += failures(files.checksums, advance)
        summarise = _summariser(files, advance)
        matches = _matches(files, expected, summarise)
        used = matches.used
        unused = [part for part in files.state.parts if part not in used]
        labels = _labels_to_judge(files, expected, matches, map(summarise, unused))
        compared = [
            _result(expected, x, part, part and summarise(part))
            for x, part in matches.pairs(labels)
        ]
        if expected.source == "files":
            compared += [_result(expected, label_of(x), x, summarise(x)) for x in unused]
        elif unused:
            names = [part.full_name for part in unused]
            files.not_read.append(f"what the fingerprint does not list: {first_few(names)}")
    verdicts = {
        "different": any(each["differs"] for each in compared),
        "problems": files.problems,
        "incomplete": files.skipped or not compared,
        "equal": True,
    }
    verdict = next(name for name, applies in verdicts.items() if applies)
    return {"format": 1, "verdict": verdict, **_described(files), "compared": compared}


def _drop_what_diff_leaves_out(files: Checkpoint) -> None:
    """So the line is the same for the same state, in any folder and at any time."""
    for name, text in list(files.values.items()):
        rule = BOOKKEEPING if is_only_structure(name, text) else why_left_out(name, text, None)
        if rule:
            del files.values[name]
            files.left_out.setdefault(rule, []).append(name)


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


def _matches(files: Checkpoint, expected: Fingerprint, summarise: _Summarise) -> Matches:
    matches = match(files, expected.where, lambda x, part: not expected.accepts(x, summarise(part)))
    if expected.source == "files":  # Its names are whole. Another format may show other roles.
        stored = {part.name: part for part in files.state.parts if not part.is_sharded}
        names = {label: label.partition(" ")[2] for label in expected.parts.keys() - expected.where}
        matches.found.update({k: [stored[name]] for k, name in names.items() if name in stored})
    return matches


def _labels_to_judge(
    files: Checkpoint, expected: Fingerprint, matches: Matches, unused: Iterable[str]
) -> list[str]:
    """Leaves out, and notes, the parts that cannot be called equal and cannot be called missing.

    Those are the parts that no checkpoint holds, and those that seem to lie under other names.
    `unused` yields the summaries of what the files hold beyond the matches.
    """
    if expected.source == "files":
        return list(expected.parts)
    if unsaved := [label for label in expected.parts if label not in expected.where]:
        files.not_read.append(f"what the job's framework does not save: {first_few(unsaved)}")
    missing = [x for x in expected.where if "group" in expected.where[x] and x not in matches.found]
    others = set(unused) if missing else set()
    renamed = [label for label in missing if expected.parts[label] in others]
    unread = [x for own in matches.lost_groups.values() for x in own] if files.skipped else []
    if renamed:
        files.skipped[first_few(renamed)] = "the files have these values only under other names"
    left_out = {*unsaved, *renamed, *unread}
    return [label for label in expected.parts if label not in left_out]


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
