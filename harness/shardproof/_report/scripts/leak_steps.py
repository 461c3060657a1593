"""Source lines with which a long script finds the files that a pruned checkpoint left.

A name may hold a time or a random number, and so differ when the script runs. The script therefore
also watches the files that the same save creates under the same name, apart from its numbers.
"""

from collections.abc import Iterator

from shardproof._play.history import Began, Listed
from shardproof._report.scripts.file_steps import FileSteps
from shardproof._report.scripts.outline import Outline
from shardproof._report.scripts.script_driver import without_numbers


class LeakSteps:
    def __init__(self, outline: Outline) -> None:
        path = FileSteps(outline).path
        self._leaked = list(map(path, outline.first.leaked_files))
        self._patterns: dict[int, list[str]] = {}  # By the moment of each save's listing.
        listed: set[str] = set()
        for at in outline.moments if self._leaked else ():
            match outline.events[at]:
                case Began():
                    listed, self._patterns = set(), {}
                case Listed(sizes=sizes):
                    before, listed = listed, set(map(path, sizes))
                    self._patterns[at] = self._patterns_of_leaks(listed - before)

    def _patterns_of_leaks(self, new: set[str]) -> list[str]:
        """One that also fits a file which may stay would show a bug in a sound library."""
        leaked = set(map(without_numbers, new.intersection(self._leaked)))
        return sorted(leaked.difference(map(without_numbers, new.difference(self._leaked))))

    def lines(self, at: int) -> Iterator[str]:
        if at in self._patterns:
            yield f"note_new_files(due_to_go={self._patterns[at]})"

    def check(self) -> str:
        return f"expect_gone({self._leaked})"
