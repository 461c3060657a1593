"""Writes the lines that move and damage files as a case did, and that cut a save short.

The script's model is simpler than the case's, so only some of its files are laid out in the same
way. In any other, a place is found by its share of the size, or by the row that lies there.
"""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from shardproof._cases.steps import Move
from shardproof._core.capabilities import Storage
from shardproof._core.recipe import NoRecipe, Recipe
from shardproof._play.history import Began, Harmed, Interrupted, Listed, Rewrite, Served
from shardproof._report.scripts.outline import Outline

_OLDER_COPY = "older.bin"
CUT_SHORT = """\
def read_files():
    return {str(x): x.read_bytes() for x in Path().rglob('*') if x.is_file() and x.suffix != '.txt'}

def cut_short(before, written):
    after = read_files()
    for name in after:
        os.remove(name)
    new = {name: after[name][:size] for name, size in written.items() if name in after}
    for name, content in (before | new).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)
"""


class FileSteps:
    def __init__(self, outline: Outline, recipe: Recipe, storage: Storage | None) -> None:
        self._outline, self._recipe, self._storage = outline, recipe, storage or Storage({})
        began = outline.events[0]
        self._is_linked = isinstance(began, Began) and began.spelling == "link"
        self._has_bucket = any(isinstance(x, Served) and x.server.bucket for x in outline.events)
        damage = outline.events[outline.damage] if outline.damage else None
        self._rewrites = damage.rewrites if isinstance(damage, Harmed) else []

    @property
    def needs_bytes(self) -> bool:
        """Tells whether the script looks for a saved row in a file, in order to flip its bit."""
        is_of_a_row = "one-bit-off" in self._outline.first.holds
        flips = (x for x in self._rewrites if x.bit is not None and not self._is_same(x.path))
        return is_of_a_row and any(flips)

    def path(self, path: object) -> str:
        if self._has_bucket:
            raise NoRecipe("the case moves, damages or lists objects with shardproof's S3 client")
        return f"target/{path}" if self._is_linked else str(path)

    def lines(self, at: int) -> Iterator[str]:
        match event := self._outline.events[at]:
            case Began(spelling="link") if at == self._outline.moments[0]:
                yield from ["os.mkdir('target')", "os.symlink('target', 'link')"]
            case Move():
                yield f"Path({self.path(event.to)!r}).parent.mkdir(parents=True, exist_ok=True)"
                do = "shutil.copytree" if event.do == "copy" else "os.rename"
                yield f"{do}({self.path(event.folder)!r}, {self.path(event.to)!r})"
            case Listed():
                yield from self._copy_older_file(at, event)
            case Harmed() if at == self._outline.damage:
                yield from self._damage(at)
            case Interrupted():
                yield from self._interrupted_save(at, event)

    def _is_same(self, path: PurePosixPath) -> bool:
        return bool(self._recipe.same_files and re.search(self._recipe.same_files, str(path)))

    def _copy_older_file(self, at: int, event: Listed) -> Iterator[str]:
        saves = self._outline.moments_of(Listed, range(self._outline.damage or 0))
        saves = [each for each in saves if getattr(self._outline.events[each], "written", None)]
        if saves[-2:-1] == [at]:
            for older in (each.older for each in self._rewrites if each.older is not None):
                yield f"shutil.copy({self.path(event.written[older])!r}, {_OLDER_COPY!r})"

    def _damage(self, at: int) -> Iterator[str]:
        """All files are read before any is written, since two may be swapped."""
        writes = []
        for number, each in enumerate(self._rewrites, 1):
            path, content = f"Path({self.path(each.path)!r})", f"content_{number}"
            if each.source is None and each.older is None:
                writes.append(f"{path}.unlink()")
                continue
            source = self.path(each.source) if each.source else _OLDER_COPY
            yield f"{content} = bytearray(Path({source!r}).read_bytes())"
            yield from self._harm(each, content, at)
            writes.append(f"{path}.write_bytes({content})")
        yield from writes

    def _harm(self, rewrite: Rewrite, content: str, at: int) -> Iterator[str]:
        def place(offset: int) -> str:
            if self._is_same(rewrite.path) or not offset:
                return str(offset)
            listings = (x for x in self._outline.events[:at] if isinstance(x, Listed) and x.written)
            size = [each.sizes.get(rewrite.path) for each in listings][-1] or offset + 1
            return f"len({content}) * {offset} // {size}"

        if rewrite.size is not None:
            yield f"del {content}[{place(rewrite.size)}:]"
        elif self.needs_bytes:
            yield "rows = sorted(x for file in Path().glob('expected*.txt') for x in file.open())"
            yield "cells = (bytes.fromhex(row.split()[-1])[:4] for row in rows)"
            yield f"{content}[max(map({content}.find, cells))] ^= 1  # A bit of a saved row."
        elif rewrite.bit is not None:
            yield f"{content}[{place(rewrite.bit // 8)}] ^= {1 << rewrite.bit % 8}"

    def _interrupted_save(self, at: int, save: Interrupted) -> Iterator[str]:
        """No script can stop a library at a file operation, so it undoes the rest of a save."""
        if at == self._outline.moment or not save.strike:
            raise NoRecipe("the save itself fails, as it is interrupted")
        recipe, plan, operation = self._recipe, save.strike.plan, save.strike.operation
        left = {k: v for k, v in save.left.items() if self._storage.kind_of(str(k)) != "other"}
        written = {
            self.path(path): size
            if not size or self._is_same(path) or operation == f"write {path}"
            else None
            for path, size in left.items()
            if size is not None
        }
        wait = [recipe.barrier()] if recipe.brief.most_processes > 1 else []
        yield from [*wait, "before = read_files()", *wait, recipe.save(**save.arguments), *wait]
        returned = ", though rank 0's save has returned" if save.acknowledged else ""
        yield f"# A {plan.fault} of rank {plan.rank} can leave only these bytes written{returned}."
        for path in (path for path, size in left.items() if size is None):
            yield f"before.pop({self.path(path)!r}, None)"
        on_chief = f"if {recipe.rank} == 0:\n    " if wait else ""
        yield f"{on_chief}cut_short(before, {written!r})"
