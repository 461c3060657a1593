"""Finds the folder of TFRA's tables that belongs to a checkpoint, as TFRA itself would."""

import codecs
import re
from pathlib import Path

from shardproof._checkpoints.contents import Checkpoint
from shardproof._core.errors import UsageError

TABLES = "TFRADynamicEmbedding"
_INDEX_ENDING = (0xDB4775248B80FB57).to_bytes(8, "little")
_STATE_BYTES = 1 << 20


def is_tfra(path: Path) -> bool:
    patterns = ["*.index", "*_mht_*", f"{TABLES}*", "saved_model.pb*"]
    found = any(next(path.glob(pattern), None) for pattern in patterns) if path.is_dir() else False
    return found or _index_of(path).is_file() or (path.suffix == ".index" and path.is_file())


def locate(path: Path) -> tuple[Checkpoint, Path]:
    """What is known of the checkpoint without reading its tables, and their folder."""
    if path.is_dir() and (path.name.startswith(TABLES) or next(path.glob("*_mht_*"), None)):
        checkpoint = Checkpoint(f"the tables in {path}")
        checkpoint.not_read.append("the checkpoint that they belong to")
        return checkpoint, path
    if next(path.glob("saved_model.pb*"), None) or (path / "variables" / TABLES).is_dir():
        checkpoint, prefix = Checkpoint(f"the SavedModel {path}"), path / "variables" / "variables"
        checkpoint.not_read.append("the SavedModel's graph and assets")
    elif _index_of(path).is_file() or not path.is_dir():
        prefix = path if _index_of(path).is_file() else path.with_suffix("")
        checkpoint = Checkpoint(str(prefix))
    else:
        checkpoint, prefix = _choose(path)
    _check_bundle(prefix, checkpoint)
    _check_neighbours(prefix, checkpoint)
    return checkpoint, _tables_of(prefix)


def _choose(folder: Path) -> tuple[Checkpoint, Path]:
    prefixes = _prefixes(folder)
    among = f" among {len(prefixes)}" * (len(prefixes) > 1)
    if name := _recorded_latest(folder):
        return Checkpoint(
            f"{folder / name}, the latest{among} by the file 'checkpoint'"
        ), folder / name
    if not prefixes:
        tables = min(folder.glob(f"{TABLES}*"), default=folder)
        raise UsageError(f"{folder} holds no .index file; to read its tables alone, give {tables}")
    newest = max(prefixes, key=lambda prefix: (_written(prefix), prefix))
    return Checkpoint(f"{newest}" + f", the last written{among}" * bool(among)), newest


def _recorded_latest(folder: Path) -> str | None:
    """Only its name counts: the folder may have been moved since."""
    state = folder / "checkpoint"
    if not state.is_file():
        return None
    with state.open("rb") as file:
        line = re.search(rb'(?<![a-z_])model_checkpoint_path: *"(.*)"', file.read(_STATE_BYTES))
    try:
        name = Path(codecs.escape_decode(line[1])[0].decode()).name if line else ""  # type: ignore[attr-defined,unused-ignore]
    except ValueError:
        name = ""
    if not name.isprintable() or name in ("", ".."):
        raise UsageError(f"{state} is malformed: it names no model_checkpoint_path")
    return name


def _check_bundle(prefix: Path, checkpoint: Checkpoint) -> None:
    checkpoint.not_read.append(
        f"dense weights, counters and any table without a FileSystemSaver, in {prefix.name}.data-*"
    )
    index = _index_of(prefix)
    if not index.is_file():
        checkpoint.problems.append(f"{index.name} is missing")
        return
    with index.open("rb") as file:
        file.seek(max(0, index.stat().st_size - len(_INDEX_ENDING)))
        if file.read() != _INDEX_ENDING:
            checkpoint.problems.append(f"{index.name} is truncated")
    pattern = re.compile(re.escape(prefix.name) + r"\.data-\d+-of-(\d+)")
    counts = [int(x[1]) for each in prefix.parent.iterdir() if (x := pattern.fullmatch(each.name))]
    if not any(counts.count(count) == count for count in counts):
        checkpoint.problems.append(f"a file {prefix.name}.data-* is missing")


def _check_neighbours(prefix: Path, checkpoint: Checkpoint) -> None:
    tables, prefixes = _tables_of(prefix), _prefixes(prefix.parent)
    for other in prefixes if prefix in prefixes else ():
        if other != prefix and _tables_of(other) == tables:
            sharing = f"{prefix.name} and {other.name} share {tables.name}"
            if _written(other) >= _written(prefix):
                checkpoint.problems.append(f"{sharing}, and {other.name} may have written it last")
            else:
                checkpoint.warnings.append(f"{sharing}, so {other.name} has lost its own tables")
    orphans = set(prefix.parent.glob(f"{TABLES}-*")).difference(map(_tables_of, prefixes), [tables])
    if orphans:
        names = ", ".join(sorted(each.name for each in orphans)[:5])
        checkpoint.warnings.append(f"{len(orphans)} table folders have no checkpoint: {names}")


def _tables_of(prefix: Path) -> Path:
    """DECheckpoint and the Savers number the folder. tf.train.Checkpoint does not."""
    number = re.search(r"-(\d+)$", prefix.name)
    numbered, plain = (
        prefix.with_name(f"{TABLES}{number[0] if number else ''}"),
        prefix.with_name(TABLES),
    )
    only_plain = plain.is_dir() and not next(prefix.parent.glob(f"{TABLES}-*"), None)
    return plain if only_plain else numbered


def _prefixes(folder: Path) -> list[Path]:
    return sorted(each.with_suffix("") for each in folder.glob("*.index") if each.is_file())


def _index_of(prefix: Path) -> Path:
    return Path(f"{prefix}.index")


def _written(prefix: Path) -> int:
    return _index_of(prefix).stat().st_mtime_ns
