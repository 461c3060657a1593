"""Names the code with which torch.distributed.checkpoint saves to files and loads from them."""

from shardproof.system import CheckpointCode

_MODULES = (
    *("state_dict_saver", "state_dict_loader", "state_dict", "format_utils", "utils"),
    *("default_planner", "planner_helpers", "resharding", "_dedup_save_plans"),
    *("_nested_dict", "_traverse", "_sharded_tensor_utils"),
    *("filesystem", "_storage_utils", "_extension"),
    *("staging", "_state_dict_stager", "_async_thread_executor", "_async_process_executor"),
)

CHECKPOINT_CODE = CheckpointCode(tuple(f"torch/distributed/checkpoint/{x}.py" for x in _MODULES))
