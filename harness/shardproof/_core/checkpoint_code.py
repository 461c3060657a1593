"""Describes the part of a library that saves and restores, for a run to measure its coverage."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase


@dataclass(frozen=True)
class Unreachable:
    """Gives the reason why no case takes some branches. One that a case does take still counts."""

    functions: str  # A pattern with wildcards for the end of "PATH:Class.method".
    reason: str
    # A regular expression that is looked for in "CONDITION => NEXT LINE". Empty fits every branch.
    branch: str = ""
    # Whether no program could take them here, as with a GPU, another release or dead code.
    # Otherwise they are only not drawn, and count as missed.
    cannot_run: bool = False

    def explains(self, function: str, branch: str) -> bool:
        return fnmatchcase(function, f"*{self.functions}") and bool(re.search(self.branch, branch))


@dataclass(frozen=True)
class CheckpointCode:
    # Each is a path that starts with the package's name, or "PATH:FUNCTIONS" for a part of a
    # module. Both may have wildcards.
    modules: tuple[str, ...]
    unreachable: tuple[Unreachable, ...] = ()

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(each.partition(":")[0] for each in self.modules))

    def has(self, path: str, function: str) -> bool:
        parts = (each.partition(":") for each in self.modules)
        return any(fnmatchcase(path, x) and fnmatchcase(function, y or "*") for x, _, y in parts)
