"""Reads a checkpoint of safetensors or h5 files, whole or in shards under an index."""

import json
from collections import Counter
from contextlib import ExitStack
from pathlib import Path, PurePosixPath

from shardproof._checkpoints.contents import Checkpoint
from shardproof._checkpoints.weight_files import Truncated, read_weights
from shardproof._core.errors import UsageError

_ARRAYS = (".safetensors", ".h5")
_INDEXES = (".safetensors.index.json", ".h5.index.json")
# In the order in which transformers looks for them.
_USUAL = (
    "model.safetensors",
    "model.safetensors.index.json",
    "tf_model.h5",
    "tf_model.h5.index.json",
)
_LARGEST_INDEX = 64 << 20


def holds_weights(path: Path) -> bool:
    files = path.iterdir() if path.is_dir() else [path]
    return any(each.name.endswith(_ARRAYS + _INDEXES) and each.is_file() for each in files)


def read_weight_checkpoint(path: Path, open_files: ExitStack) -> Checkpoint:
    chosen, rivals = _choose(path) if path.is_dir() else (path, [])
    checkpoint = Checkpoint(str(chosen) + ", which transformers looks for first" * bool(rivals))
    for rival in rivals:
        is_newer = rival.stat().st_mtime_ns >= chosen.stat().st_mtime_ns
        news = f"{rival.name} is {'no older' if is_newer else 'older'}, but would not be loaded"
        (checkpoint.problems if is_newer else checkpoint.warnings).append(news)
    listed = _read_index(chosen) if chosen.name.endswith(_INDEXES) else None
    files = sorted({file for _, file in listed} if listed else [chosen.name])
    whole = set()
    for name in files:
        try:
            if (chosen.parent / name).is_file():
                checkpoint.weights += read_weights(chosen.parent / name, open_files)
                whole.add(name)
            else:
                checkpoint.problems.append(f"the shard {name} is missing")
        except Truncated:
            checkpoint.problems.append(f"{name} is truncated")
    if listed:
        _check_index([(name, file) for name, file in listed if file in whole], checkpoint)
    if not checkpoint.weights and not checkpoint.problems:
        checkpoint.problems.append("it holds no weights")
    unread = sorted({each.name for each in chosen.parent.iterdir()} - {*files, chosen.name})
    if path.is_dir() and unread:
        checkpoint.not_read.append(", ".join(unread[:10]) + " and more" * (len(unread) > 10))
    checkpoint.weights.sort(key=lambda weight: weight.name)
    return checkpoint


def _choose(folder: Path) -> tuple[Path, list[Path]]:
    if usual := [folder / name for name in _USUAL if (folder / name).is_file()]:
        return usual[0], usual[1:]
    files = sorted(each for each in folder.iterdir() if holds_weights(each) and each.is_file())
    others = [each for each in files if each.name.endswith(_INDEXES)] or files
    if len(others) > 1 or "-of-" in others[0].name:
        names = ", ".join(each.name for each in others[:5])
        raise UsageError(f"{folder} has no one index for {names}; give the file to read")
    return others[0], []


def _read_index(path: Path) -> list[tuple[str, str]]:
    """As pairs, so that a name that is given twice stays so."""
    try:
        with path.open("rb") as index:
            pairs = dict(json.loads(index.read(_LARGEST_INDEX), object_pairs_hook=tuple))[
                "weight_map"
            ]
        listed = [(name, PurePosixPath(file)) for name, file in pairs]
    except (KeyError, RecursionError, TypeError, ValueError):
        listed = []
    if not listed:
        raise UsageError(f"{path} is malformed: it should be JSON that maps weights to files")
    for name, file in listed:
        if file.is_absolute() or ".." in file.parts or "\0" in str(file):
            raise UsageError(f"{path} points outside its folder: {name!r} is in {str(file)!r}")
    return [(name, str(file)) for name, file in listed]


def _check_index(listed: list[tuple[str, str]], checkpoint: Checkpoint) -> None:
    held = {(weight.name, weight.file) for weight in checkpoint.weights}
    # An index of TensorFlow weights has the model's name before each, and the shards do not.
    places = [(name, PurePosixPath(file).name) for name, file in listed]
    names = [each if each in held else (each[0].split("/", 1)[-1], each[1]) for each in places]
    repeated = [name for name, count in Counter(name for name, _ in names).items() if count > 1]
    wrong = {
        "are listed more than once": repeated,
        "are not in the shard that the index names": [name for name, _ in set(names) - held],
        "are in a shard that the index does not name for them": [x for x, _ in held - set(names)],
    }
    for problem, weights in wrong.items():
        if weights:
            checkpoint.problems.append(
                f"{len(weights)} weights {problem}, such as {min(weights)!r}"
            )
