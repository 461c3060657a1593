"""Reads the library's save and restore code, and lists its statements, branches and changes.

Only the bodies of functions count, since all else runs once, as the library is imported.
"""

import tokenize
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from difflib import SequenceMatcher
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

import coverage
from coverage.python import PythonFileReporter

from shardproof._core.checkpoint_code import CheckpointCode, WhyUnreached
from shardproof._processes.job import Arc

_LONGEST_STATEMENT = 160


class CodeSpot(NamedTuple):
    """A statement, or one of the branches that leave it."""

    path: str
    line: int
    to: int | None = None  # A branch's next line. It is negative if the function returns.


class SourceFile:
    def __init__(self, file: Path) -> None:
        self._reader = PythonFileReporter(str(file), coverage.Coverage(None, config_file=False))
        self._text = self._reader.source().split("\n")
        statements = self._reader.lines()
        regions = (each for each in self._reader.code_regions() if each.kind == "function")
        self.function_at = {line: x.name for x in regions for line in x.lines & statements}
        exits, certain = self._reader.exit_counts(), self._reader.no_branch_lines()
        self.branches = {
            (line, to)
            for line, to in self._reader.arcs()
            if line in self.function_at and exits.get(line, 0) > 1 and line not in certain
        }

    def start_of(self, line: int) -> int:
        """Returns the first line of the statement that this one belongs to."""
        return min(self._reader.translate_lines([line]))

    def statement(self, line: int) -> str:
        """Returns the statement that starts there, on one line and without its block."""
        own = takewhile(lambda x: self.start_of(x) == line, count(line))
        return " ".join(self._text[each - 1].strip() for each in own)[:_LONGEST_STATEMENT]

    def ran(self, arcs: list[tuple[int, int]]) -> Iterator[tuple[int, int | None]]:
        lines = self._reader.translate_lines({line for arc in arcs for line in arc if line > 0})
        yield from ((line, None) for line in lines & self.function_at.keys())
        yield from self._reader.translate_arcs(arcs) & self.branches

    def changed_from(self, old: list[str]) -> set[int]:
        """Where lines were only deleted, the statements on both sides of the gap count."""
        lines: set[int] = set()
        for kind, _, _, start, stop in SequenceMatcher(None, old, self._text).get_opcodes():
            if kind != "equal":
                lines.update(range(start + 1, stop + 1) or (start, start + 1))
        return self._reader.translate_lines(lines) & self.function_at.keys()


class LibraryCode:
    def __init__(
        self,
        code: CheckpointCode,
        files: Mapping[str, Path],
        base_packages: Mapping[str, Path] | None = None,
    ) -> None:
        """`files` are those that the ranks trace, which may be more than `code` names."""
        self._code = code
        self._base_packages = base_packages
        self.sources = {path: SourceFile(file) for path, file in files.items()}

    @cached_property
    def named(self) -> set[CodeSpot]:
        """Holds the statements and branches of the functions that the system names."""
        spots = set()
        for path, source in self.sources.items():
            names = {x for x in set(source.function_at.values()) if self._code.has(path, x)}
            lines = {line for line, name in source.function_at.items() if name in names}
            spots |= {CodeSpot(path, line) for line in lines}
            spots |= {CodeSpot(path, line, to) for line, to in source.branches if line in lines}
        return spots

    @cached_property
    def changed(self) -> set[CodeSpot]:
        """Holds the statements that differ from the base's, if the run has a base."""
        spots = set()
        for path, source in self.sources.items():
            package = (self._base_packages or {}).get(Path(path).parts[0].removesuffix(".py"))
            if package:
                old = _lines_of(package.parent / path)
                spots |= {CodeSpot(path, line) for line in source.changed_from(old)}
        return spots

    @cached_property
    def changed_functions(self) -> set[str]:
        return set(map(self.function_of, self.changed))

    @cached_property
    def near_changes(self) -> set[CodeSpot]:
        """Holds every statement of those functions."""
        spots = (CodeSpot(path, line) for path, x in self.sources.items() for line in x.function_at)
        return {spot for spot in spots if self.function_of(spot) in self.changed_functions}

    def reached(self, arcs: Iterable[Arc]) -> set[CodeSpot]:
        by_path = defaultdict(list)
        for path, line, to in arcs:
            by_path[path].append((line, to))
        ran = ((path, x) for path, own in by_path.items() for x in self.sources[path].ran(own))
        return {CodeSpot(path, *each) for path, each in ran}

    def function_of(self, spot: CodeSpot) -> str:
        return f"{spot.path}:{self.sources[spot.path].function_at[spot.line]}"

    def text_of(self, spot: CodeSpot) -> str:
        source = self.sources[spot.path]
        if spot.to is None:
            return source.statement(spot.line)
        following = source.statement(spot.to) if spot.to > 0 else "return"
        return f"{source.statement(spot.line)} => {following}"

    def why_unreached(self, branch: CodeSpot) -> WhyUnreached | None:
        return self._code.why_unreached(self.function_of(branch), self.text_of(branch))


def _lines_of(module: Path) -> list[str]:
    if not module.is_file():
        return []
    with tokenize.open(module) as file:
        return file.read().split("\n")
