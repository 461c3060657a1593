"""The folder of one iteration of Megatron-LM. It follows megatron/training/checkpointing.py."""

import re
from itertools import islice, product
from typing import Any

from shardproof._core.words import are_missing
from shardproof._files.contents import Checkpoint
from shardproof._files.layouts.saved_folder import SavedFolder

_RANK = re.compile(r"mp_rank_(\d{2,4})(?:_(\d{3,4}))?(?:_(\d{3,4}))?")
_FILE = "model_optim_rng.pt"
_SIZES = (
    "tensor_model_parallel_size",
    "pipeline_model_parallel_size",
    "expert_model_parallel_size",
)
_MOST_RANKS = 1 << 20


def check_iteration(folder: SavedFolder) -> bool:
    checkpoint = folder.checkpoint
    ranks = {
        x[0]: x for x in map(_RANK.fullmatch, folder.names) if x and (folder.path / x[0]).is_dir()
    }
    # Only the folder's own files count: its checkpoint also has all that lies below it.
    metadata = folder.parts.get("metadata.json", Checkpoint(""))
    has_its_parts = folder.has(r"common\.pt") and folder.has(r"\.metadata")
    is_distributed = "sharded_backend" in metadata.values or has_its_parts
    if not (ranks or is_distributed):
        return False
    checkpoint.kind, arguments = "Megatron", _arguments(checkpoint)
    is_release = folder.path.resolve().name == "release"
    has_optimizer = arguments.get("no_save_optim") is False and not is_release
    if is_distributed:
        folder.require(r"metadata\.json", "metadata.json", "Megatron does not know its format")
        folder.require(r"\.metadata|.*\.\w+\.\w+", ".metadata", "a resume fails")
        if not checkpoint.has_below("common_state"):
            folder.require(r"common\.pt", "common.pt", "a resume fails")
        _check_state(checkpoint, "it", has_optimizer, arguments, checkpoint)
        return True
    if missing := [name for name in _expected_ranks(arguments, ranks) if name not in ranks]:
        checkpoint.problems.append(are_missing(missing))
    for name in ranks:
        own = folder.path / name
        if not any(own.glob("model_*rng.pt")):  # Some releases kept the optimizer in another file.
            checkpoint.problems.append(f"{name} lacks {_FILE}")
        elif (part := folder.parts.get(name)) and not part.problems:
            _check_state(part, name, has_optimizer, arguments, checkpoint)
        is_split = has_optimizer and arguments.get("use_distributed_optimizer")
        if is_split and not (own / "distrib_optim.pt").is_file():
            checkpoint.lacks.append(f"{name} lacks distrib_optim.pt, so a resume fails")
    return True


def _arguments(checkpoint: Checkpoint) -> dict[str, Any]:
    wanted = (*_SIZES, "no_save_optim", "no_save_rng", "use_distributed_optimizer")
    names = (x for x in checkpoint.values if x.endswith(wanted) and "args.state." in x)
    return {name.rpartition("args.state.")[2]: checkpoint.value(name) for name in names}


def _check_state(
    part: Checkpoint, name: str, has_optimizer: bool, arguments: dict[str, Any], into: Checkpoint
) -> None:
    has_generators = has_optimizer and arguments.get("no_save_rng") is False
    for key, is_due in ("optimizer", has_optimizer), ("rng_state", has_generators):
        names = (x for each in (part.values, part.weights) for x in each)
        if is_due and not any(re.search(rf"(^|[./]){key}[./]", each) for each in names):
            into.lacks.append(f"{name} lacks {key!r}, so a resume fails")


def _expected_ranks(arguments: dict[str, Any], ranks: dict[str, re.Match[str]]) -> list[str]:
    """A name has a number for a pipeline or for experts only if the job has several of those."""
    sizes = [size if type(size := arguments.get(name)) is int else 1 for name in _SIZES]
    axes = [sizes[0], *(each for each in sizes[1:] if each > 1)]
    numbers = [[int(each) for each in match.groups() if each] for match in ranks.values()]
    if any(len(each) != len(axes) for each in numbers) and len(axes) == 1:
        axes = [sizes[0], *[1] * (max(map(len, numbers)) - 1)]
    if not any(name in arguments for name in _SIZES[1:]):  # Then only a gap shows a lost rank.
        seen = [each for each in numbers if len(each) == len(axes)]
        axes = [max(size, *(x[at] + 1 for x in seen), 1) for at, size in enumerate(axes)]
    places = islice(product(*(range(min(size, 10_000)) for size in axes)), _MOST_RANKS)
    return [f"mp_rank_{first:02}" + "".join(f"_{x:03}" for x in rest) for first, *rest in places]
