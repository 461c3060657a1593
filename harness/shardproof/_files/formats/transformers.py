"""Chooses among the weight files of a transformers model, as `from_pretrained` does."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from shardproof._core.errors import Malformed, UsageError
from shardproof._files.contents import Checkpoint, Raw
from shardproof._files.files import named_by, read_json
from shardproof._files.formats.model_config import check_against_config, tied_head
from shardproof._files.regions import Region
from shardproof._files.stores import StorePath
from shardproof._state.arrays import Damaged, DenseArray
from shardproof._state.digest import mix

# In the order in which transformers looks for them.
_USUAL = [
    f"{name}{index}"
    for name in ("model.safetensors", "pytorch_model.bin", "tf_model.h5", "flax_model.msgpack")
    for index in ("", ".index.json")
]
# A variant, such as fp16, stands before the last suffix.
_VARIANTS = [re.compile(r"{}\.[^.]+\.{}".format(*map(re.escape, x.rsplit(".", 1)))) for x in _USUAL]
_SHARD = re.compile(
    r"(|pytorch_|tf_|flax_)model(\.[^.]+)?-\d+-of-\d+\.(safetensors|bin|h5|msgpack)"
)
_CONVERSIONS = re.compile(r"(flax_model|rust_model|model|\d+)[.-].*(msgpack|ot|onnx|tflite|gguf).*")
_LISTS = re.compile(r".*@(layer_names|weight_names|backend|keras_version)(#\d+)?")

ReadFile = Callable[[StorePath], Checkpoint]


def is_transformers_folder(folder: StorePath) -> bool:
    """Without a configuration, a name such as model.best.safetensors is not taken for a variant."""
    has_config = (folder / "config.json").is_file()
    return any((folder / x).is_file() for x in _USUAL) or (has_config and bool(_variants(folder)))


def read_pretrained(folder: StorePath, read_file: ReadFile) -> Checkpoint:
    checkpoint, config = Checkpoint(""), None
    if (folder / "config.json").is_file():
        with suppress(Damaged):  # The caller reads it as settings, and reports that.
            config = read_json(folder / "config.json")
    config = config if isinstance(config, dict) else {}
    chosen, *rivals = _in_order_of_preference(folder, config.get("transformers_weights"))
    checkpoint.chosen = str(chosen) + (", which transformers looks for first" if rivals else "")
    part = read_file(chosen)
    checkpoint.take_whole_file(chosen.name, part)
    checkpoint.include(part)
    checkpoint.files.add(chosen)
    checkpoint.ties |= tied_head(config, checkpoint)
    # transformers finds each weight by its name, and not by Keras's lists of them.
    checkpoint.values = {k: v for k, v in checkpoint.values.items() if not _LISTS.fullmatch(k)}
    if not checkpoint.problems:
        check_against_config(config, checkpoint)
        for rival in rivals:
            _judge_rival(rival, chosen, read_file, checkpoint)
    others = [*rivals, *(_variants(folder) if config else ())]
    others += [
        x for x in folder.iterdir() if _SHARD.fullmatch(x.name) or _CONVERSIONS.fullmatch(x.name)
    ]
    for path in sorted(each for each in set(others) - checkpoint.files if each.is_file()):
        checkpoint.files.add(path)
        region = Region(path, 0, path.status().size)  # It may be a pointer of Git LFS.
        checkpoint.add_raw(path.name, Raw(region, "it would not be loaded"))
    return checkpoint


def _variants(folder: StorePath) -> list[StorePath]:
    names = sorted(each.name for each in folder.iterdir() if not _SHARD.fullmatch(each.name))
    return [folder / name for pattern in _VARIANTS for name in names if pattern.fullmatch(name)]


def _in_order_of_preference(folder: StorePath, named: object) -> list[StorePath]:
    if isinstance(named, str):
        return [named_by(folder / "config.json", named)]
    if usual := [folder / name for name in _USUAL if (folder / name).is_file()]:
        return usual
    variants = _variants(folder)
    if len({each.name.split(".")[-2] for each in variants}) > 1:
        names = ", ".join(each.name for each in variants[:5])
        raise UsageError(f"{folder} holds only variants, {names}; give the file to read")
    return variants


def _judge_rival(
    rival: StorePath, chosen: StorePath, read_file: ReadFile, checkpoint: Checkpoint
) -> None:
    """A later save in another format is lost silently, since the loader prefers the earlier one."""
    if rival.status().modified < chosen.status().modified:
        checkpoint.warnings.append(f"{rival.name} is older, and would not be loaded")
        return
    try:
        other = read_file(rival)
    except Malformed as error:
        other = Checkpoint("", problems=[str(error)])
    with other.noting_damage():
        if not other.problems and _hold_other_values(checkpoint, other):
            news = f"{rival.name} is no older and holds other values, but would not be loaded"
            checkpoint.problems.append(news)
    checkpoint.warnings += (
        f"{rival.name} would not be loaded, and {x}" for x in other.problems[:1]
    )


def _hold_other_values(one: Checkpoint, other: Checkpoint) -> bool:
    """Frameworks name and transpose weights differently, and some store extra ones."""
    first, second = (set(map(_summary, each.weights.values())) for each in (one, other))
    sizes = [Counter(size for size, _ in each) for each in (first - second, second - first)]
    return bool(sizes[0] & sizes[1]) or not first & second


def _summary(weight: DenseArray) -> tuple[int, int]:
    """Returns its number of values, and a digest of them that does not depend on their order."""
    digest = 0
    for box in weight.boxes():
        cells = weight.read(box)
        words = cells if cells.dtype.kind == "u" else cells.view("u8")
        digest += int(mix(words.astype("u8")).sum(dtype="u8"))
    return int(np.prod(weight.shape)), digest % 2**64
