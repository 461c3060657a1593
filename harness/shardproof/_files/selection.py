"""Renames a checkpoint's tables, weights and values, and leaves out those that are not wanted."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from shardproof._core.errors import UsageError
from shardproof._files.contents import Checkpoint


@dataclass(frozen=True)
class Selection:
    renames: Sequence[tuple[re.Pattern[str], str]] = ()
    only: Sequence[str] = ()
    ignored: Sequence[str] = ()
    condition: Callable[[str], bool] | None = None

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        new = self._renamed
        tables = [
            replace(x, part=x.part._replace(name=new(x.part.name))) for x in checkpoint.tables
        ]
        tables = [x for x in tables if self._wants(x.part.name, x.part.full_name)]
        weights = [replace(x, name=new(x.name)) for x in checkpoint.weights.values()]
        weights = [each for each in weights if self._wants(each.name)]
        values = [(new(k), v) for k, v in checkpoint.values.items() if self._wants(new(k))]
        for names in (
            [x.part for x in tables],
            [*(x.name for x in weights), *(x for x, _ in values)],
        ):
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise UsageError(f"--rename gives two things the one name {repeated[0]}")
        return replace(
            checkpoint,
            tables=tables,
            weights={each.name: each for each in weights},
            values=dict(values),
            ties={new(name): new(to) for name, to in checkpoint.ties.items()},
            skipped={k: v for k, v in checkpoint.skipped.items() if self._wants(new(k))},
        )

    def _renamed(self, name: str) -> str:
        for pattern, replacement in self.renames:
            name = pattern.sub(replacement, name)
        return name

    def _wants(self, *names: str) -> bool:
        def matches(patterns: Sequence[str]) -> bool:
            return any(name == x or fnmatchcase(name, x) for name in names for x in patterns)

        is_chosen = not self.only or matches(self.only)
        return (
            is_chosen
            and not matches(self.ignored)
            and (self.condition is None or self.condition(names[0]))
        )
