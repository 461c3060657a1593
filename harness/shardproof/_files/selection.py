"""Renames a checkpoint's tables, weights and values, and leaves out those that are not wanted."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import TypeVar

from shardproof._core.errors import UsageError
from shardproof._files.contents import Checkpoint

T = TypeVar("T")


@dataclass(frozen=True)
class Selection:
    renames: Sequence[tuple[re.Pattern[str], str]] = ()
    only: Sequence[str] = ()
    ignored: Sequence[str] = ()

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        if not (self.renames or self.only or self.ignored):
            return checkpoint
        checkpoint.unfold()
        return renamed(checkpoint, self._renamed, self._wants)

    def _renamed(self, name: str) -> str:
        for pattern, replacement in self.renames:
            name = pattern.sub(replacement, name)
        return name

    def _wants(self, *names: str) -> bool:
        def matches(patterns: Sequence[str]) -> bool:
            return any(name == x or fnmatchcase(name, x) for name in names for x in patterns)

        return (not self.only or matches(self.only)) and not matches(self.ignored)


def renamed(
    checkpoint: Checkpoint, new: Callable[[str], str], wants: Callable[..., bool] = lambda *_: True
) -> Checkpoint:
    """`wants` is given the new name, and for a slot also its full name."""
    names: Counter[object] = Counter()

    def of(named: dict[str, T]) -> dict[str, T]:
        pairs = [(new(name), each) for name, each in named.items()]
        kept = [(name, each) for name, each in pairs if wants(name)]
        names.update(name for name, _ in kept)
        return dict(kept)

    tables = [replace(x, part=x.part._replace(name=new(x.part.name))) for x in checkpoint.tables]
    tables = [x for x in tables if wants(x.part.name, x.part.full_name)]
    names.update(each.part for each in tables)
    result = replace(
        checkpoint,
        tables=tables,
        weights=of(checkpoint.weights),
        values=of(checkpoint.values),
        raw=of(checkpoint.raw),
        holders=set(map(new, checkpoint.holders)),
        ties={new(name): new(to) for name, to in checkpoint.ties.items()},
        skipped={k: v for k, v in checkpoint.skipped.items() if wants(new(k))},
    )
    if repeated := [name for name, count in names.items() if count > 1]:
        raise UsageError(f"--rename gives two things the one name {repeated[0]}")
    return result
