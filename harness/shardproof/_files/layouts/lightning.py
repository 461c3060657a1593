"""The checkpoints of Lightning's `Trainer`."""

import re

from shardproof._files.contents import Checkpoint
from shardproof._files.layouts.saved_folder import SavedFolder

_VERSION = "pytorch-lightning_version"
_FOLDER_IN_A_KEY = re.compile(r"(?<=\.best_k_models\.).*/")


def check_file(checkpoint: Checkpoint) -> bool:
    """This follows `_CheckpointConnector`."""
    if _VERSION not in checkpoint.values:
        return False
    # `ModelCheckpoint` keeps its scores under the paths of its files, and a path is no state.
    for name in [each for each in checkpoint.weights if _FOLDER_IN_A_KEY.search(each)]:
        checkpoint.add(_FOLDER_IN_A_KEY.sub("", name), checkpoint.weights.pop(name))
    if not checkpoint.has_below("state_dict"):
        return True  # The rest lies beside it, if it is sharded.
    has = {name: checkpoint.has_below(name) for name in ("optimizer_states", "lr_schedulers")}
    if not any(has.values()) and not checkpoint.has_below("callbacks"):
        checkpoint.warnings.append("it is an export of the weights, from which no job can resume")
        return True
    checkpoint.lacks += (f"it lacks {name!r}, so a resume fails" for name in has if not has[name])
    has_loops = checkpoint.has_below("loops.") or re.match(
        r"'(0|1\.[0-5])\.", checkpoint.values[_VERSION]
    )
    if not has_loops:
        checkpoint.lacks.append("it lacks 'loops', so a resume would count its batches afresh")
    if checkpoint.values.get("optimizer_states") == "[]" and checkpoint.value("global_step"):
        checkpoint.lacks.append("it has no optimizer, so a resume would silently start that afresh")
    return True


def check_sharded(folder: SavedFolder) -> bool:
    """With FSDP, a checkpoint is a folder of DCP with the rest of the state in one more file."""
    checkpoint = folder.checkpoint
    if not (folder.path.resolve().suffix == ".ckpt" and folder.has(r"\.metadata|.*\.distcp")):
        return False
    if checkpoint.has_below("optimizer_0."):
        folder.require(r"meta\.pt", "meta.pt", "Lightning does not take it for a checkpoint")
    return True
