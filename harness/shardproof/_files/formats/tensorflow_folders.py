"""Finds the checkpoint in a folder that TensorFlow would restore."""

import codecs
import re
from pathlib import PurePosixPath

from shardproof._core.errors import UsageError
from shardproof._files.contents import Checkpoint
from shardproof._files.files import in_number_order, index_bytes, parsing, whole
from shardproof._files.formats.marks import is_a_prefix, is_leveldb_table
from shardproof._files.stores import URL, StorePath

TABLES = "TFRADynamicEmbedding"
POINTER = "checkpoint"
DATA_FILE = re.compile(r"(.+)\.data-\d{5}-of-\d{5}", re.S)
_ELSEWHERE = "the file 'checkpoint' names {}, so TensorFlow would look there and not here"


def is_tensorflow(path: StorePath) -> bool:
    """Tells whether it is a checkpoint's prefix or index, or a folder of TensorFlow's saves."""
    if is_a_prefix(path) or not path.is_dir():
        return is_a_prefix(path)
    names = [each.name for each in path.iterdir() if not each.name.startswith("._")]
    has_own = any(x.startswith((TABLES, "saved_model.pb")) or DATA_FILE.fullmatch(x) for x in names)
    return has_own or bool(prefixes_in(path)) or _has_state_file(path)


def is_saved_model(path: StorePath) -> bool:
    return any(path.glob("saved_model.pb*")) or (path / "variables" / TABLES).is_dir()


def locate(path: StorePath) -> tuple[Checkpoint, StorePath]:
    """Returns a checkpoint that says which one was chosen and why, and that one's prefix."""
    if not is_a_folder_of_saves(path):
        prefix = path if index_of(path).is_file() else path.with_name(path.stem)
        return Checkpoint(str(prefix)), prefix
    if is_saved_model(path):
        return Checkpoint(
            f"the SavedModel {path}", kind="SavedModel"
        ), path / "variables" / "variables"
    return _choose(path)


def is_a_folder_of_saves(path: StorePath) -> bool:
    return path.is_dir() and not index_of(path).is_file()


def prefixes_in(folder: StorePath) -> list[StorePath]:
    """Other tools write .index files too. TensorFlow's has a data file, or ends with its mark."""
    if not folder.is_dir():
        return []
    entries = [each for each in folder.iterdir() if not each.name.startswith("._")]
    with_data = {match[1] for each in entries if (match := DATA_FILE.fullmatch(each.name))}
    indexes = [each for each in entries if each.suffix == ".index" and each.is_file()]
    own = [
        each.with_name(each.stem)
        for each in indexes
        if each.stem in with_data or is_leveldb_table(each)
    ]
    return sorted(own, key=lambda prefix: in_number_order(prefix.name))


def index_of(prefix: StorePath) -> StorePath:
    return prefix.extended(".index")


def written(prefix: StorePath) -> int:
    return index_of(prefix).status().modified


def _has_state_file(folder: StorePath) -> bool:
    return b"model_checkpoint_path" in (folder / POINTER).head(4096)


def _choose(folder: StorePath) -> tuple[Checkpoint, StorePath]:
    prefixes = prefixes_in(folder)
    among = f" among {len(prefixes)}" if len(prefixes) > 1 else ""
    checkpoint = Checkpoint("")
    if (folder / POINTER).is_file():
        checkpoint.files.add(folder / POINTER)
        # Which save it names shows in the weights. Without it, TensorFlow would find none.
        checkpoint.add_value(f"{POINTER}/model_checkpoint_path", "<the save that was read>")
        with checkpoint.noting_damage():
            prefix = _recorded_latest(folder / POINTER, checkpoint)
            checkpoint.chosen = f"{prefix}, the latest{among} by the file 'checkpoint'"
            return checkpoint, prefix
    if not prefixes:
        tables = min(folder.glob(f"{TABLES}*"), default=None)
        advice = f"; to read its tables alone, give {tables}" if tables else ""
        raise UsageError(f"{folder} holds no .index file{advice}")
    # Copying a folder changes the times of its files, and leaves their numbers.
    stem = max(prefixes, key=written).name.rstrip("0123456789")
    prefix = [each for each in prefixes if each.name.rstrip("0123456789") == stem][-1]
    checkpoint.chosen = f"{prefix}" + (f", the last{among}" if among else "")
    if not checkpoint.problems:
        checkpoint.assumed.append("the job names its checkpoint, since no file records the latest")
    return checkpoint, prefix


def _recorded_latest(state: StorePath, checkpoint: Checkpoint) -> StorePath:
    from google.protobuf import text_format

    from shardproof._files.formats.tensorflow_messages import MESSAGES

    with parsing(state):
        content = index_bytes(whole(state))
        try:
            message = text_format.Merge(content.decode("utf-8-sig"), MESSAGES["CheckpointState"]())
        except text_format.ParseError as error:
            raise ValueError(error) from None
        recorded = PurePosixPath(message.model_checkpoint_path)
        if recorded.name in ("", "..") or "\0" in str(recorded):
            raise ValueError("it names no model_checkpoint_path")
    if content.startswith(codecs.BOM_UTF8):
        checkpoint.warnings.append("TensorFlow ignores the file 'checkpoint', since it has a BOM")
    if URL.match(text := message.model_checkpoint_path):
        prefix = state.parent / recorded.name
        if text != str(prefix):
            checkpoint.warnings.append(_ELSEWHERE.format(text))
        return prefix
    if not recorded.is_absolute() and ".." not in recorded.parts:
        return state.parent / recorded
    # The folder may have been moved, or be mounted elsewhere in the job.
    prefix = state.parent / recorded.name
    if (state.parent / recorded).resolve() != prefix.resolve():
        checkpoint.warnings.append(_ELSEWHERE.format(recorded))
    return prefix
