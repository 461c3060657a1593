"""Reads the folder of one DeepSpeed save, and sees whether every rank's files are there.

Each rank of model parallelism has a file of the model's state. Under ZeRO, each rank of data
parallelism has a file of the optimizer's state too, and in stage 3 also one of the model's.
"""

from collections import defaultdict
from pathlib import PurePosixPath

from shardproof._core.words import are_missing
from shardproof._files.contents import Checkpoint
from shardproof._files.files import Workspace, parsing
from shardproof._files.formats.marks import DEEPSPEED_FILE
from shardproof._files.formats.torch_save import read_torch_file
from shardproof._files.formats.zero import ByRank, joined_partitions
from shardproof._files.stores import StorePath

_MOST_RANKS = 1 << 20


def read_deepspeed(folder: StorePath, workspace: Workspace) -> Checkpoint:
    checkpoint = Checkpoint(f"the DeepSpeed checkpoint {folder}")
    # By the rank of model parallelism, and by "model" or "optim".
    files: defaultdict[int, dict[str, ByRank]] = defaultdict(lambda: {"model": {}, "optim": {}})
    for path in folder.iterdir():
        match = DEEPSPEED_FILE.fullmatch(path.name)
        if match and int(match[1] or 0) not in (ranks := files[int(match[2])][match[3]]):
            checkpoint.files.add(path)
            ranks[int(match[1] or 0)] = read_torch_file(path, workspace)
    is_stage_3 = any(folder.glob("zero_pp_rank_*_model_states.pt"))
    everything = [x for own in files.values() for ranks in own.values() for x in ranks.values()]
    with parsing(folder):
        slices = max(max(files) + 1, *(_count(each, "mp_world_size") for each in everything))
        _check_ranks(files, slices, is_stage_3, everything, checkpoint)
        is_sound = not (checkpoint.problems or any(each.problems for each in everything))
        for number, own in sorted(files.items()):
            prefix = f"mp_rank_{number:02}/" if slices > 1 else ""
            if not own["optim"] and list(own["model"]) == [0] and not is_stage_3:
                own["model"][0].values.pop("dp_world_size", None)  # It is no part of the state.
                checkpoint.include(own["model"][0], prefix)
            elif is_sound and (joined := joined_partitions(own["model"], own["optim"])):
                checkpoint.include(joined, prefix)
            else:
                for file in (each for ranks in own.values() for each in ranks.values()):
                    checkpoint.include(file, f"{PurePosixPath(file.chosen).name}/")
                if is_sound:
                    checkpoint.warnings.append("its partitions are of a kind that cannot be joined")
    return checkpoint


def _check_ranks(
    files: dict[int, dict[str, ByRank]],
    slices: int,
    is_stage_3: bool,
    everything: list[Checkpoint],
    checkpoint: Checkpoint,
) -> None:
    partitions = max(_count(x, "optimizer_state_dict.partition_count") for x in everything)
    ranks = partitions or max(1, *(_count(each, "dp_world_size") for each in everything))
    is_zero = is_stage_3 or partitions or any(x.has_below("param_shapes.") for x in everything)
    if slices * ranks > _MOST_RANKS:
        raise ValueError(f"it claims {slices * ranks:,} ranks")
    missing = []
    for number in range(slices):
        own, ending = files.get(number, {"model": {}, "optim": {}}), f"mp_rank_{number:02}"
        for kind, is_split in ("model", is_stage_3), ("optim", True):
            count = 0 if kind == "optim" and not is_zero else ranks if is_split else 1
            for rank in (each for each in range(count) if each not in own[kind]):
                start = f"zero_pp_rank_{rank}_" if is_split else ""
                missing.append(f"{start}{ending}_{kind}_states.pt")
            if count and (extra := [each for each in own[kind] if each >= count]):
                checkpoint.problems.append(f"rank {extra[0]} is left from a job of more ranks")
    if missing:
        checkpoint.problems.append(are_missing(missing))


def _count(file: Checkpoint, name: str) -> int:
    """Stages 1 and 2 record one for each parameter group."""
    value = file.value(name) or 0
    return int(max(value) if isinstance(value, list) else value)
