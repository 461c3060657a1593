"""Reads the files that a job has written. Each belongs to one item, so that none is passed over."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from shardproof._core.errors import MissingPackage, UsageError
from shardproof._files.contents import Assumptions, Checkpoint
from shardproof._files.files import Workspace, whole
from shardproof._files.format_table import FOLDERS, PARTS_OF_FOLDERS, SINGLE_FILES, Format, Reading
from shardproof._files.formats.marks import is_dcp
from shardproof._files.formats.tensorflow_folders import prefixes_in
from shardproof._files.formats.tfra_folders import holds_tables
from shardproof._files.regions import as_bytes
from shardproof._files.stores import StorePath
from shardproof._state.arrays import Damaged
from shardproof._state.fingerprints import summary_of

_OF_A_SAVED_MODEL = re.compile(r"[^/]+\.pb|(variables|assets)/.*")


@dataclass
class SavedItem:
    """A file, or the files that a format reads together."""

    path: str  # Within the job's folder. It is a prefix for TensorFlow.
    files: set[str]
    content: Checkpoint  # A file that cannot be parsed is one array of bytes.
    is_parsed: bool

    @property
    def prefix(self) -> str:
        """It comes before the name of each of its parts."""
        return self.path and f"{self.path}/"

    @property
    def has_arrays(self) -> bool:
        is_broken = bool(self.content.problems)
        return self.is_parsed and bool(self.content.tables or self.content.weights or is_broken)

    @cached_property
    def summaries(self) -> list[tuple[str, str]]:
        """Returns the name and the summary of each part, as the observer would summarise it."""
        found = []
        for part, contents in self.content.state.parts.items() if self.is_parsed else ():
            with suppress(Damaged):
                found.append((part.name, summary_of(contents, getattr(contents, "row_bytes", 0))))
        return found


def read_items(folder: Path, files: Collection[str], workspace: Workspace) -> list[SavedItem]:
    """Reads these files of the folder, with any others that their formats need."""
    reading, root = Reading(workspace, Assumptions()), StorePath.of(folder)
    left, items = {each for each in files if os.path.lexists(folder / each)}, []
    for parent in sorted({str(each) for path in left for each in PurePosixPath(path).parents}):
        for path, own, formats in _groups_in(root, parent, left):
            if own & left:
                content = _read(reading, root / path, formats) or Checkpoint(path)
                content.problems = [x.replace(str(folder), "{dir}") for x in content.problems]
                used = {str(x.key.relative_to(root.key)) for x in _tables_files(content, root)}
                path = "" if path == "." else path
                items.append(SavedItem(path, own | used, content, is_parsed=True))
                left -= own | used
    return items + [_single_file(reading, folder, path) for path in sorted(left)]


def path_to_resume_from(items: list[SavedItem]) -> str:
    """Chooses what `{checkpoint}` stands for, among the items that one save wrote."""
    main = [each for each in items if each.has_arrays] or [x for x in items if not x.is_parsed]
    main = main or items
    if not main:
        return ""
    largest = max(main, key=lambda each: each.content.size)
    parent = os.path.commonpath([os.path.dirname(each.path) for each in main])
    has_company = any(x not in main and x.path.startswith(f"{parent}/") for x in items)
    if not main[1:]:
        is_one_file = largest.files == {largest.path}
        return parent if parent and has_company and is_one_file else largest.path

    def arrays_of(item: SavedItem) -> set[str]:
        return {summary for name, summary in item.summaries if name in item.content.weights}

    # The others may be copies of the largest, or exports of its weights.
    is_whole = all(x.is_parsed and arrays_of(x) <= arrays_of(largest) for x in main)
    return largest.path if is_whole and not (parent and has_company) else parent


def _groups_in(
    root: StorePath, parent: str, files: Collection[str]
) -> Iterator[tuple[str, set[str], list[Format]]]:
    folder, start = root / parent, "" if parent == "." else f"{parent}/"
    below = {each for each in files if each.startswith(start)}
    if (folder / "_METADATA").is_file():  # Of Orbax.
        yield parent, below, FOLDERS
    elif is_dcp(folder):
        own = {x for x in below if x.endswith(".distcp") or x == f"{start}.metadata"}
        yield parent, own, FOLDERS
    elif (folder / "saved_model.pb").is_file():
        own = {x for x in below if _OF_A_SAVED_MODEL.fullmatch(x.removeprefix(start))}
        yield parent, own, FOLDERS
    elif prefixes := prefixes_in(folder):
        for prefix in reversed(prefixes):
            path = start + prefix.name
            own = {x for x in below if x.startswith((f"{path}.index", f"{path}.data-"))}
            # The file that names the latest has times in it, and each save's number.
            yield path, own and own | {f"{start}checkpoint"}, PARTS_OF_FOLDERS
    elif holds_tables(folder):
        yield parent, {each for each in below if "_mht_" in each}, FOLDERS


def _tables_files(content: Checkpoint, root: StorePath) -> Iterator[StorePath]:
    for shard in (shard for table in content.tables for shard in table.shards):
        paths = (each.path for each in (shard.keys, shard.values))
        yield from (each for each in paths if each.key.is_relative_to(root.key))


def _single_file(reading: Reading, folder: Path, path: str) -> SavedItem:
    content = Checkpoint(path)
    if (folder / path).is_symlink():
        content.add_value("link", os.readlink(folder / path))
        return SavedItem(path, {path}, content, is_parsed=True)
    parsed = _read(reading, StorePath.of(folder / path), SINGLE_FILES)
    # Other programs use the same endings, as joblib does. So it is no fault if it does not parse.
    if parsed and not (parsed.problems or parsed.skipped or parsed.is_empty or "" in parsed.raw):
        return SavedItem(path, {path}, parsed, is_parsed=True)
    content.add("bytes", as_bytes(whole(StorePath.of(folder / path), may_be_empty=True)))
    return SavedItem(path, {path}, content, is_parsed=False)


def _read(reading: Reading, path: StorePath, formats: list[Format]) -> Checkpoint | None:
    try:
        return reading.read(path, formats)
    except MissingPackage:
        raise
    except Damaged as error:
        return Checkpoint("", problems=[str(error)])
    except UsageError as error:
        return Checkpoint("", skipped={path.name: str(error)})
