"""Finds the folder of TFRA's key and value files that belongs to a checkpoint."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from shardproof._files.contents import Assumptions, Checkpoint
from shardproof._files.formats.tensorflow_folders import TABLES, prefixes_in, written
from shardproof._files.formats.tfra_files import TABLE_FILE
from shardproof._files.formats.tfra_names import TableName
from shardproof._files.stores import StorePath

_MOST_NEIGHBOURS = 1000


def holds_tables(folder: StorePath) -> bool:
    return folder.is_dir() and (folder.name.startswith(TABLES) or bool(_names_in(folder)))


def find_tables(
    prefix: StorePath, expected: Sequence[TableName], given: Assumptions, checkpoint: Checkpoint
) -> StorePath | None:
    """`expected` are the tables that the checkpoint says have files. None if it has none."""
    if given.folder:
        return given.folder
    usual = _usual_folder(prefix)
    if usual.is_dir() and (expected or _names_in(usual)):
        _check_neighbours(prefix, checkpoint)
        return usual
    if not expected:
        return None
    if any(prefix.parent.glob(f"{TABLES}*")) or not (folder := _search(prefix, expected)):
        return usual
    checkpoint.assumed.append(f"FileSystemSaver's save_path was {folder} (--tables)")
    if later := [each for each in prefixes_in(prefix.parent) if written(each) > written(prefix)]:
        checkpoint.problems.append(f"{later[-1].name} may have written over the tables in {folder}")
    return folder


def _search(prefix: StorePath, expected: Sequence[TableName]) -> StorePath | None:
    """A saver's own `save_path` is not recorded. One nearby folder may have just these tables."""
    names, home = {each.in_files for each in expected}, prefix.resolve().parent
    is_export = prefix.key.parts[-2:] == ("variables", "variables")
    for parent in [home, home.parent, home.parent.parent][: 3 if is_export else 2]:
        if not (parent.is_local or parent == home):  # The user gave no URL for it.
            break
        with suppress(OSError):
            nearby = [parent, *islice(parent.iterdir(), _MOST_NEIGHBOURS)]
            others = (x for x in nearby if not x.name.startswith(TABLES) and x.is_dir())
            if found := [each for each in others if _names_in(each) == names]:
                return found[0] if len(found) == 1 else None
    return None


def _names_in(folder: StorePath) -> set[str]:
    files = (each.name for each in folder.glob("*_mht_*") if not each.name.startswith("._"))
    return {match[1] for name in files if (match := TABLE_FILE.fullmatch(name))}


def _check_neighbours(prefix: StorePath, checkpoint: Checkpoint) -> None:
    tables, prefixes = _usual_folder(prefix), prefixes_in(prefix.parent)
    for other in prefixes if prefix in prefixes else ():
        if other != prefix and _usual_folder(other) == tables:
            sharing = f"{prefix.name} and {other.name} share {tables.name}"
            if written(other) >= written(prefix):
                checkpoint.problems.append(f"{sharing}, and {other.name} may have written it last")
            else:
                checkpoint.warnings.append(f"{sharing}, so {other.name} has lost its own tables")
    used = {tables, *map(_usual_folder, prefixes)}
    if orphans := set(prefix.parent.glob(f"{TABLES}-*")) - used:
        names = ", ".join(sorted(each.name for each in orphans)[:5])
        checkpoint.warnings.append(f"{len(orphans)} table folders have no checkpoint: {names}")


def _usual_folder(prefix: StorePath) -> StorePath:
    """DECheckpoint and the Savers number the folder. tf.train.Checkpoint does not."""
    number = re.search(r"-(\d+)$", prefix.name)
    numbered = prefix.with_name(f"{TABLES}{number[0] if number else ''}")
    plain = prefix.with_name(TABLES)
    only_plain = plain.is_dir() and not next(prefix.parent.glob(f"{TABLES}-*"), None)
    return plain if only_plain else numbered
