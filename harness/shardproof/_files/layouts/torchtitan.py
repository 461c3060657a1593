"""The folder of one step of torchtitan, which is DCP's. It follows its `CheckpointManager`."""

from shardproof._core.words import first_few
from shardproof._files.layouts.saved_folder import SavedFolder


def check_step(folder: SavedFolder) -> bool:
    """An export of the model alone has neither of the marks, and needs nothing more."""
    checkpoint = folder.checkpoint
    marks = "train_state.ntokens_seen", "dataloader.dp_rank_"
    if not folder.has(r"\.metadata") or not any(map(checkpoint.has_below, marks)):
        return False
    # The checkpoint of step 0 is a seed, from which only the model is loaded.
    if checkpoint.problems or checkpoint.value("train_state.step") == 0:
        return True
    for key in "optimizer", "lr_scheduler", "train_state", "dataloader":
        if not checkpoint.has_below(f"{key}."):
            # With fault tolerance, each replica keeps its data loader in a folder of its own.
            notes = checkpoint.warnings if key == "dataloader" else checkpoint.lacks
            notes.append(f"it lacks {key!r}, so a resume fails unless the job excludes that")
    ranks = checkpoint.value("dataloader.world_size")
    names = (
        f"dataloader.dp_rank_{x}" for x in range(min(ranks, 1 << 20) if type(ranks) is int else 0)
    )
    if missing := [name for name in names if name not in checkpoint.values]:
        checkpoint.lacks.append(f"it lacks {first_few(missing, 4)}, so a resume fails")
    return True
