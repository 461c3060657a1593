"""Chooses what to read in a folder, and joins what the formats' readers find."""

import re
from dataclasses import replace
from glob import escape
from pathlib import Path

from shardproof._core.errors import UsageError
from shardproof._files.contents import Assumptions, Checkpoint
from shardproof._files.files import Workspace, in_number_order
from shardproof._files.format_table import FILES, FOLDERS, PARTS_OF_FOLDERS, Reading
from shardproof._files.formats import orbax
from shardproof._files.formats.tensorflow_folders import index_of
from shardproof._files.series import latest_of_each
from shardproof._files.stores import StorePath

_DEEPEST_FOLDER = 6
_MOST_LISTED = 10
_SHARD = re.compile(r".*-\d+-of-\d+\.(safetensors|bin|h5)")
_UNREADABLE_STATE = (".msgpack", ".gguf", ".pdparams", ".joblib")
# These tell how a job was set up or how it went, and are not its state.
NO_STATE = re.compile(
    r"training_args\.bin|events\.out\.tfevents.*|metrics|wandb|logs?|__pycache__"
    r"|.*\.(log|md|lock|csv|jsonl|out|err|png)|(.*[-_])?(log|logs|loss|losses|history)\.(txt|json)"
)
_UNFINISHED = re.compile(rf".*({re.escape(orbax.UNFINISHED)}.*|[._](tmp|temp|partial))|tmp[-_].*")


def read_checkpoints(
    paths: list[Path], given: Assumptions, workspace: Workspace, folders: list[Path]
) -> list[Checkpoint]:
    """`folders` hold the key and value files: there is one for each path, or none."""
    places: list[StorePath | None] = [*map(StorePath.of, folders)] or [None] * len(paths)

    def read_all(given: Assumptions) -> list[Checkpoint]:
        readers = (CheckpointReader(workspace, replace(given, folder=folder)) for folder in places)
        return [reader.read(path) for path, reader in zip(paths, readers, strict=False)]

    checkpoints = read_all(given)
    names = sorted({table.part.name for each in checkpoints for table in each.tables})
    if unknown := {*given.key_dtypes, *given.dtypes, *given.dims} - {None, *names}:
        raise UsageError(f"there is no table {unknown.pop()!r}; there are {names}")
    # An even number of int32 keys reads as int64 too, so one checkpoint may know better.
    narrow = {x.part.name for each in checkpoints for x in each.tables if x.key_dtype == "int32"}
    if narrow and paths[1:] and None not in given.key_dtypes:
        key_dtypes: dict[str | None, str] = {**dict.fromkeys(narrow, "int32"), **given.key_dtypes}
        checkpoints = read_all(replace(given, key_dtypes=key_dtypes))
        for checkpoint in checkpoints:
            checkpoint.assumed.append(f"the tables {sorted(narrow)} have int32 keys (--key-dtype)")
    return checkpoints


class CheckpointReader:
    def __init__(self, workspace: Workspace, given: Assumptions | None = None) -> None:
        self._reading = Reading(workspace, given or Assumptions())
        self._visited: set[StorePath] = set()

    def read(self, path: Path | StorePath) -> Checkpoint:
        checkpoint = self.find(path)
        if checkpoint is None and not StorePath.of(path).exists():
            raise UsageError(f"{path} does not exist, and is no checkpoint's prefix")
        if checkpoint is None:
            raise UsageError(
                f"{path} holds no TFRA checkpoint, nor any of TensorFlow, PyTorch, Keras, Orbax or "
                "safetensors"
            )
        if checkpoint.is_empty:
            checkpoint.problems.append("it holds no weights")
        return checkpoint

    def find(self, path: Path | StorePath) -> Checkpoint | None:
        path, self._visited = StorePath.of(path), set()
        if path.is_dir() and not index_of(path).is_file():
            return self._folder(path, 0)
        if checkpoint := self._file_or_prefix(path):
            checkpoint.sources = {
                "": {*checkpoint.files, *path.parent.glob(f"{escape(path.name)}*")}
            }
        return checkpoint

    def _file_or_prefix(self, path: StorePath) -> Checkpoint | None:
        return self._reading.read(path, PARTS_OF_FOLDERS + (FILES if path.is_file() else []))

    def _folder(self, folder: StorePath, depth: int) -> Checkpoint | None:
        """Reads the main checkpoint, and any other state beside it, such as an optimizer's."""
        if folder.resolve() in self._visited:
            return None
        self._visited.add(folder.resolve())
        main = self._reading.read(folder, FOLDERS)
        checkpoint = main or Checkpoint(str(folder))
        checkpoint.sources = {"": checkpoint.files - {folder}}
        entries = [x for x in folder.iterdir() if x not in checkpoint.files and x.name[0] != "."]
        unfinished = sorted(x.name for x in entries if _UNFINISHED.fullmatch(x.name))
        wanted = [x for x in entries if x.name not in unfinished and not NO_STATE.fullmatch(x.name)]
        labels, earlier = latest_of_each(wanted)
        found: dict[str, Checkpoint] = {}
        # An index comes before the shards that it accounts for, and a folder before links to it.
        order = sorted(
            labels, key=lambda x: (x.suffix != ".json", x.is_symlink(), in_number_order(x.name))
        )
        for entry in order:
            if entry not in checkpoint.files and (
                part := self._entry(entry, depth, earlier[entry])
            ):
                found[labels[entry]] = part
                part.sources = part.sources or {"": {entry, *part.files}}
                checkpoint.files |= {entry, *part.files}
        if not (main or found):
            return None
        is_alone = len(found) == 1 and (not main or main.is_empty)
        for label, part in found.items():
            checkpoint.include(part, "" if is_alone else f"{label}/")
        if is_alone:
            checkpoint.chosen = next(iter(found.values())).chosen
        elif found:
            checkpoint.chosen += f", with {_some([x.name for x in order if labels[x] in found])}"
        if unfinished:
            checkpoint.warnings.append(f"a save did not finish, and left {_some(unfinished)}")
        if unread := sorted(x.name for x in entries if x not in checkpoint.files):
            checkpoint.not_read.append(_some(unread))
        return checkpoint

    def _entry(self, entry: StorePath, depth: int, earlier: list[StorePath]) -> Checkpoint | None:
        if entry.is_dir() and depth >= _DEEPEST_FOLDER:
            raise UsageError(f"{entry} lies more than {_DEEPEST_FOLDER} folders deep")
        if entry.is_dir():
            part = self._folder(entry, depth + 1)
            # A loader takes the highest number, even if a killed save left nothing there.
            if not part and any(self._folder(each, depth + 1) for each in earlier[-1:]):
                part = Checkpoint(str(entry), problems=[f"{entry.name} holds no checkpoint"])
        else:
            part = self._loose_file(entry) if entry.is_file() else None
        if part and earlier:
            part.chosen += f", the last among {len(earlier) + 1} by its number"
        return part

    def _loose_file(self, path: StorePath) -> Checkpoint | None:
        if _SHARD.fullmatch(path.name) and not any(path.parent.glob("*.index*.json")):
            raise UsageError(f"{path.parent} has no index for {path.name}; give the file to read")
        if _SHARD.fullmatch(path.name):
            return None
        if checkpoint := self._reading.read(path, FILES):
            return checkpoint
        if path.suffix.lower() in _UNREADABLE_STATE:
            return Checkpoint(str(path), skipped={path.name: "shardproof does not read its format"})
        return None


def _some(names: list[str]) -> str:
    return ", ".join(names[:_MOST_LISTED]) + (" and more" if len(names) > _MOST_LISTED else "")
