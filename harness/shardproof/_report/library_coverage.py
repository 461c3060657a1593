"""Says how much of the library's save and restore code a run has reached."""

from pathlib import PurePosixPath

from shardproof._core.json_files import ListOf, Record
from shardproof._core.words import plural

MOST_CHANGED_MODULES = 100  # Each must be parsed and compared before the first case.
_SHOWN_CHANGED_LINES = 10


class UnreachedBranches(Record):
    reason: str | None = None  # If the system gives none, a longer run may reach them.
    cannot_run: bool = False  # Whether no program could take them here, as with a GPU.
    branches: ListOf[str]


class ChangedLines(Record):
    """Counts the statements, inside functions, in which the candidate differs from its base."""

    lines: int
    unreached: ListOf[str]


class LibraryCoverage(Record):
    why_not_measured: str | None = None
    modules: ListOf[str] = []
    lines: int = 0
    reached_lines: int = 0
    branches: int = 0
    reached_branches: int = 0
    unreached_functions: ListOf[str] = []
    unreached_branches: ListOf[UnreachedBranches] = []
    changed: ChangedLines | None = None

    @property
    def branches_that_can_run(self) -> int:
        return self.branches - sum(len(x.branches) for x in self.unreached_branches if x.cannot_run)


def describe_share(coverage: LibraryCoverage) -> str:
    if coverage.why_not_measured:
        return f"The library's code was not measured: {coverage.why_not_measured}"
    reached, total = coverage.reached_branches, coverage.branches_that_can_run
    share = f" ({100 * reached // total}%)" if total else ""
    left = plural(len(coverage.unreached_functions), "function")
    others = coverage.branches - total
    return (
        f"The cases took {reached:,} of the {total:,} branches{share} in the library's save and "
        f"restore code, and left {left} of it uncalled."
        + (f" Another {others:,} of its branches cannot run here." if others else "")
    )


def describe_details(coverage: LibraryCoverage) -> list[str]:
    if coverage.why_not_measured:
        return []
    lines = [
        f"statements: {coverage.reached_lines:,} of {coverage.lines:,} ran",
        f"branches: {coverage.reached_branches:,} of {coverage.branches:,} were taken",
    ]
    for each in coverage.unreached_branches:
        kind = "cannot run here" if each.cannot_run else "not drawn" if each.reason else "missed"
        lines.append(f"{len(each.branches):,} {kind}{f': {each.reason}' if each.reason else ''}")
    for function in coverage.unreached_functions:
        path, _, name = function.rpartition(":")
        lines.append(f"not called: {name}, in {PurePosixPath(path).name}")
    return lines


def describe_changed_lines(coverage: LibraryCoverage | None, changed_modules: int) -> list[str]:
    if not (coverage and (changed := coverage.changed)):
        return []
    ran = changed.lines - len(changed.unreached)
    lines = [f"The cases ran {ran:,} of {plural(changed.lines, 'changed statement')}."]
    if changed_modules > MOST_CHANGED_MODULES:
        lines.append("So many modules changed that only those that save and restore were counted.")
    lines += [f"No case reached {each}" for each in changed.unreached[:_SHOWN_CHANGED_LINES]]
    if hidden := changed.unreached[_SHOWN_CHANGED_LINES:]:
        lines.append(f"report.json lists {len(hidden):,} more that no case reached.")
    return lines
