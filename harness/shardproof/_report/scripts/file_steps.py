"""Source lines that move and damage files as a case did. Short and long scripts share them."""

from collections.abc import Iterator

from shardproof._cases.steps import Move
from shardproof._play.history import Began, Harmed, Listed, Rewrite
from shardproof._report.scripts.outline import Outline

_OLDER_COPY = "older.bin"


class FileSteps:
    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        began = outline.events[0]
        self._is_linked = isinstance(began, Began) and began.spelling == "link"

    def path(self, path: object) -> str:
        return f"target/{path}" if self._is_linked else str(path)

    def lines(self, at: int) -> Iterator[str]:
        match event := self._outline.events[at]:
            case Began(spelling="link"):
                yield from ["os.mkdir('target')", "os.symlink('target', 'link')"]
            case Move():
                yield f"Path({self.path(event.to)!r}).parent.mkdir(parents=True, exist_ok=True)"
                do = "shutil.copytree" if event.do == "copy" else "os.rename"
                yield f"{do}({self.path(event.folder)!r}, {self.path(event.to)!r})"
            case Listed():
                yield from self._copy_older_file(at, event)
            case Harmed() if at == self._outline.damage:
                yield from self._rewrites(event.rewrites)

    def _copy_older_file(self, at: int, event: Listed) -> Iterator[str]:
        events, damaged_at = self._outline.events, self._outline.damage or 0
        saves = self._outline.moments_of(Listed, range(damaged_at))
        saves = [each for each in saves if getattr(events[each], "written", None)]
        if isinstance(damage := events[damaged_at], Harmed) and saves[-2:-1] == [at]:
            for older in (each.older for each in damage.rewrites if each.older is not None):
                yield f"shutil.copy({self.path(event.written[older])!r}, {_OLDER_COPY!r})"

    def _rewrites(self, rewrites: list[Rewrite]) -> Iterator[str]:
        """All files are read before any is written, since two may be swapped."""
        writes = []
        for number, each in enumerate(rewrites, 1):
            path, content = f"Path({self.path(each.path)!r})", f"content_{number}"
            if each.source is None and each.older is None:
                writes.append(f"{path}.unlink()")
                continue
            source = self.path(each.source) if each.source else _OLDER_COPY
            cut = "" if each.size is None else f"[:{each.size}]"
            yield f"{content} = bytearray(Path({source!r}).read_bytes()){cut}"
            if each.bit is not None:
                yield f"{content}[{each.bit // 8}] ^= {1 << each.bit % 8}"
            writes.append(f"{path}.write_bytes({content})")
        yield from writes
