"""Describes the part of a library that saves and restores, for a run to measure its coverage."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

Reasons = Mapping[str, Sequence[tuple[str, str]]]


class WhyUnreached(NamedTuple):
    reason: str
    cannot_run: bool


@dataclass(frozen=True)
class CheckpointCode:
    """Names the library's code, and says why no case takes some of its branches.

    Each reason has pairs that name its branches. The first of a pair has wildcards, and fits the
    end of "PATH:Class.method". The second is a regular expression that is looked for in
    "CONDITION => NEXT STATEMENT". A branch that a case does take counts all the same.
    """

    modules: tuple[str, ...]
    """Paths that start with the package's name, such as `mylib/saving/*.py`, or with a pattern for
    some functions, such as `mylib/table.py:Table.load*`."""
    cannot_run: Reasons = field(default_factory=dict)
    """By reason, the branches that no program could take here, such as those for a GPU."""
    not_drawn: Reasons = field(default_factory=dict)
    """By reason, the branches that no case is drawn for. They still count as missed."""

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(each.partition(":")[0] for each in self.modules))

    def has(self, path: str, function: str) -> bool:
        parts = (each.partition(":") for each in self.modules)
        return any(fnmatchcase(path, x) and fnmatchcase(function, y or "*") for x, _, y in parts)

    def why_unreached(self, function: str, branch: str) -> WhyUnreached | None:
        for reasons, cannot_run in (self.cannot_run, True), (self.not_drawn, False):
            for reason, places in reasons.items():
                if any(fnmatchcase(function, f"*{x}") and re.search(y, branch) for x, y in places):
                    return WhyUnreached(reason, cannot_run)
        return None
