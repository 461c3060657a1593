"""Counts which pairs of choices have held, in this run and in earlier ones."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from filelock import FileLock
from pydantic import Field, StrictInt

from shardproof._cases.choices import SEPARATOR, pairs_of
from shardproof._core import json_files
from shardproof._core.json_files import DictOf, Record
from shardproof._report.report import PairCoverage
from shardproof._search.events import CaseExamined, Event, PairsDrawn

_MOST_LISTED = 500
_MAX_FILE_BYTES = 256 << 20
_Count = Annotated[StrictInt, Field(ge=0)]


class Explored(Record):
    runs: _Count = 0
    held: DictOf[str, DictOf[str, _Count]] = {}  # By suite, the cases in which each pair has held.


class CoverageFile(Record):
    format: Literal[1] = 1
    explored: DictOf[str, Explored] = {}  # By system and release.


def read_coverage(path: Path | None) -> CoverageFile:
    """A file that does not exist yet is an empty one."""
    if path is None or not path.exists():
        return CoverageFile()
    return json_files.read(path, CoverageFile, "coverage file", _MAX_FILE_BYTES)


class Pairs:
    """Listens to a search, and counts the pairs that it draws, plays and sees hold."""

    def __init__(self, stored: CoverageFile, subject: str) -> None:
        """`subject` names the system and its release, since another release may break anew."""
        self._subject = subject
        self.earlier = stored.explored.get(subject, Explored())
        self._drawn: set[str] = set()
        self._played: set[str] = set()
        self._held: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def handle(self, event: Event) -> None:
        match event:
            case PairsDrawn(pairs):
                self._drawn |= pairs
            case CaseExamined(outcome) if outcome.is_decided:
                pairs = pairs_of(outcome.case)
                self._played |= pairs
                self._held[outcome.case.suite].update(pairs if outcome.holds else ())

    def summary(self) -> PairCoverage | None:
        if not self._drawn:
            return None
        before = set[str]().union(*self.earlier.held.values())
        held = set[str]().union(*self._held.values())
        known = self._played.union(before, self._drawn)
        unreached = known - self._played - before
        return PairCoverage(
            drawn=len(known),
            played=len(self._played),
            held=len(held),
            held_ever=len(held | before),
            unreached=len(unreached),
            unreached_choices=sorted(_choices(known) - _choices(self._played | before)),
            unreached_pairs=sorted(unreached)[:_MOST_LISTED],
        )

    def store(self, path: Path) -> None:
        """The file is read again under a lock, since runs on other systems may share it."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            stored = read_coverage(path).explored
            own = stored.get(self._subject, Explored())
            held = {
                suite: dict(sorted((Counter(own.held.get(suite)) + self._held[suite]).items()))
                for suite in sorted({*own.held, *self._held})
            }
            explored = {**stored, self._subject: Explored(runs=own.runs + 1, held=held)}
            json_files.write(path, CoverageFile(explored=explored))


def _choices(pairs: Iterable[str]) -> set[str]:
    return {choice for pair in pairs for choice in pair.split(SEPARATOR)}
