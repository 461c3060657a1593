"""The folders of transformers' `Trainer`, of PEFT, and of accelerate's `save_state`."""

import re

from shardproof._core.errors import Malformed
from shardproof._files.contents import Checkpoint
from shardproof._files.layouts.saved_folder import SavedFolder

_MODEL = (
    r"(model\.safetensors|pytorch_model\.bin|tf_model\.h5)(\.index\.json)?|pytorch_model_fsdp.*"
)
_ADAPTER = r"adapter_model\.(safetensors|bin)"
# FSDP saves a folder, and XLA and SageMaker a file for each rank.
_OPTIMIZER = r"(rank\d+-of-\d+-)?optimizer\.pt(_.*)?|optimizer(_\d+)?(_rank\d+)?(\.bin)?"
_RANDOM = r"rng_state(_\d+)?\.pth"
_STATE = "trainer_state.json"
_AFRESH = "a resume would silently start {} afresh"


def check_trainer(folder: SavedFolder) -> bool:
    """This follows `Trainer._load_from_checkpoint` and the methods beside it."""
    is_numbered = bool(re.fullmatch(r"checkpoint-\d+", folder.path.resolve().name))
    has_resume_files = folder.has(f"{_OPTIMIZER}|{_RANDOM}|scheduler.pt|global_step\\d+|latest")
    has_arguments = folder.has(r"training_args\.bin")
    if not (folder.has(_STATE) or (has_arguments and (is_numbered or folder.has(_RANDOM)))):
        return False
    checkpoint, arguments = folder.checkpoint, _arguments(folder)
    state = folder.parts.get(_STATE, Checkpoint(""))
    # Only the end of training is logged with its duration.
    is_finished = any(name.endswith(".train_runtime") for name in state.values)
    is_deepspeed = any(each.kind == "DeepSpeed" for each in folder.parts.values())
    has_adapters = any(x.has_below("adapter_config.json/") for x in folder.parts.values())
    has_saves_below = folder.has(r"checkpoint-\d+")
    if not (folder.has(f"{_MODEL}|{_ADAPTER}") or is_deepspeed or has_adapters or has_saves_below):
        checkpoint.problems.append(
            "it has no weights, such as model.safetensors, so a resume fails"
        )
    if not has_resume_files and (is_finished or arguments.value("state.save_only_model")):
        if not has_saves_below:
            checkpoint.warnings.append("it is an export of the model, from which no job can resume")
        return True
    folder.require(_STATE, _STATE, "a resume would count its steps from 0, or fail")
    if arguments.value("state.deepspeed") and not (is_deepspeed or folder.has("latest")):
        folder.require(r"global_step\d+", "DeepSpeed's folder", "a resume fails")
    elif not (is_deepspeed or folder.has("latest")):
        both = _AFRESH.format("the optimizer and the scheduler")
        folder.require(_OPTIMIZER, "optimizer.pt", both)
        folder.require(r"scheduler\.pt", "scheduler.pt", both)
    ranks = arguments.value("state.distributed_state.state.num_processes")
    if folder.has(r"rng_state_\d+\.pth") and not (ranks == 1 and folder.has("rng_state.pth")):
        count = max(2, ranks if isinstance(ranks, int) else 0)
        folder.require_numbers("rng_state_{}.pth", _AFRESH.format("that rank's generators"), count)
    else:
        folder.require(_RANDOM, "rng_state.pth", _AFRESH.format("the random generators"))
    return True


def check_adapter(folder: SavedFolder) -> bool:
    """This follows PEFT's `load_adapter`."""
    if not folder.has(rf"{_ADAPTER}|adapter_config\.json"):
        return False
    problems = folder.checkpoint.problems
    if not folder.has(r"adapter_config\.json"):
        problems.append("adapter_config.json is missing, so the adapter cannot be loaded")
    elif not folder.has(f"{_ADAPTER}|{_MODEL}|.*adapter.*\\.(safetensors|bin)"):
        problems.append("adapter_model.safetensors is missing, so the adapter cannot be loaded")
    for name, part in folder.parts.items():
        # That is what a save under ZeRO's stage 3 or FSDP leaves if it does not gather them.
        is_empty = not (part.weights and all(each.size for each in part.weights.values()))
        if re.fullmatch(_ADAPTER, name) and is_empty and not part.problems:
            problems.append(f"{name} has no weights, or has empty ones")
    return True


def check_accelerate(folder: SavedFolder) -> bool:
    """This follows `Accelerator.load_state`."""
    has_the_rest = folder.has(r"optimizer\.bin") and folder.has(_MODEL) and not folder.has(_STATE)
    is_of_another = folder.has(rf"{_RANDOM}|training_args\.bin")
    if not (folder.has(r"random_states_\d+\.pkl") or (has_the_rest and not is_of_another)):
        return False
    checkpoint, fails = folder.checkpoint, "`load_state` fails"
    folder.require_numbers("random_states_{}.pkl", _AFRESH.format("that rank's generators"), 1)
    folder.require_numbers("custom_checkpoint_{}.pkl", fails)
    if any(x.kind in ("DeepSpeed", "Megatron") for x in folder.parts.values()) or folder.has(
        "latest"
    ):
        return True
    # A hook of the job may save each model in a folder, or as an adapter.
    others = (
        x for name, x in folder.parts.items() if not re.match("optimizer|random_|custom_", name)
    )
    if not (folder.has(_MODEL) or any(each.has_arrays for each in others)):
        checkpoint.problems.append(f"it has no weights, such as model.safetensors, so {fails}")
    folder.require(_OPTIMIZER, "optimizer.bin", f"{fails} if the job has an optimizer")
    for first, later in [
        (
            r"model\.safetensors|pytorch_model\.bin",
            r"(?:pytorch_)?model_(\d+)\.(?:safetensors|bin)",
        ),
        (r"optimizer\.bin", r"optimizer_(\d+)\.bin"),
        (r"scheduler\.bin", r"scheduler_(\d+)\.bin"),
    ]:
        numbered = {int(x[1]): x[0] for x in map(re.compile(later).fullmatch, folder.names) if x}
        if numbered and len(numbered) + folder.has(first) <= max(numbered):
            checkpoint.lacks.append(
                f"a file before {numbered[max(numbered)]} is missing, so {fails}"
            )
    # A scheduler leaves this field in its optimizer. Its own state may lie in any file.
    is_scheduled = any(name.endswith(".initial_lr") for name in checkpoint.values)
    if is_scheduled and not any(name.endswith("base_lrs") for name in checkpoint.values):
        folder.require(r"scheduler\.bin", "scheduler.bin", "the optimizer's scheduler is lost")
    return True


def _arguments(folder: SavedFolder) -> Checkpoint:
    """They only say what to expect, so it is no fault if they cannot be read."""
    try:
        is_there = folder.has(r"training_args\.bin")
        return (is_there and folder.read(folder.path / "training_args.bin")) or Checkpoint("")
    except Malformed:
        return Checkpoint("")
