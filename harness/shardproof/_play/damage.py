"""Harms one file of a save."""

import re
from collections.abc import Mapping
from difflib import SequenceMatcher
from pathlib import Path, PurePosixPath

from shardproof._cases.steps import Damage
from shardproof._core.capabilities import Storage
from shardproof._core.errors import Undecided
from shardproof._play.disk import Disk
from shardproof._play.history import Rewrite

Written = Mapping[PurePosixPath, bytes]  # The files of one save, as it left them.


def damage(
    step: Damage, disk: Disk, storage: Storage, saves: list[Written]
) -> tuple[PurePosixPath, list[Rewrite]]:
    """Returns the file of the last of `saves` that it harmed, and all that it did."""
    files = saves[-1]
    needs_bytes = step.how in ("empty", "truncate", "flip")
    fit = [path for path in files if files[path] or not needs_bytes]
    fit = [path for path in fit if storage.kind_of(str(path)) == step.file] or fit
    if not fit:
        raise Undecided("the save wrote no file that could be damaged")
    path = fit[step.number % len(fit)]
    rewrites = _rewrites(step, path, disk, storage, saves)
    for each in rewrites:
        if each.source:
            content = bytearray(files[each.source][: each.size])
        elif each.older is not None:
            content = bytearray(list(saves[-2].values())[each.older])
        else:
            disk.inside(each.path).unlink()
            continue
        if each.bit is not None:
            content[each.bit // 8] ^= 1 << each.bit % 8
        _replace(disk.inside(each.path), content)
    return path, rewrites


def _rewrites(
    step: Damage, path: PurePosixPath, disk: Disk, storage: Storage, saves: list[Written]
) -> list[Rewrite]:
    files = saves[-1]
    size = len(files[path])
    if step.how == "remove":
        return [Rewrite(path)]
    if step.how == "remove-shard":
        shard_of = storage.layout.shard_of
        return [Rewrite(x) for x in files if shard_of(str(x)) == shard_of(str(path))]
    if step.how == "duplicate":
        names = [name for name in _names_of_copies(path) if not (disk.root / name).exists()]
        return [Rewrite(names[step.other % len(names)], path)]
    if step.how == "swap":
        others = _most_alike(path, {k: v for k, v in files.items() if v != files[path]}, storage)
        other = others[step.other % len(others)] if others else None
        return [Rewrite(path, other), Rewrite(other, path)] if other else []
    if step.how == "substitute":
        return [
            Rewrite(path, older=list(saves[-2]).index(_most_alike(path, saves[-2], storage)[0]))
        ]
    if step.how == "flip":
        return [Rewrite(path, path, bit=int(step.at * 8 * size))]
    return [Rewrite(path, path, size=int(step.at * size) if step.how == "truncate" else 0)]


def undo_damage(disk: Disk, files: Written) -> None:
    for path in disk.unlisted_files():
        disk.inside(path).unlink()
    for path, content in files.items():
        file = disk.inside(path)
        if not file.exists() or file.read_bytes() != content:
            _replace(file, content)


def _replace(file: Path, content: bytes | bytearray) -> None:
    file.unlink(missing_ok=True)  # It may be a hard link to a file elsewhere.
    file.write_bytes(content)


def _most_alike(path: PurePosixPath, files: Written, storage: Storage) -> list[PurePosixPath]:
    """A file of the same kind and nearly the same name is the likeliest to be taken for it."""

    def distance(other: PurePosixPath) -> tuple[bool, float, float]:
        return (
            storage.kind_of(str(other)) != storage.kind_of(str(path)),
            -SequenceMatcher(None, other.name, path.name).ratio(),
            -SequenceMatcher(None, str(other), str(path)).ratio(),
        )

    return sorted(files, key=distance)


def _names_of_copies(path: PurePosixPath) -> list[PurePosixPath]:
    """Names a copy as people and tools do, and as if one of its numbers had been counted on."""
    name = path.name
    counted = [
        name[: number.start()]
        + str(int(number[0]) + step).zfill(len(number[0]))
        + name[number.end() :]
        for number in reversed(list(re.finditer(r"[0-9]+", name)))
        for step in (1, 2)
    ]
    return [path.with_name(each) for each in [f"{name}.bak", *counted, f"copy of {name}"]]
