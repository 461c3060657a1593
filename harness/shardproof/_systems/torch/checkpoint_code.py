"""Names the code with which torch.distributed.checkpoint saves to files and loads from them."""

from shardproof.system import CheckpointCode

_MODULES = (
    *("state_dict_saver", "state_dict_loader", "state_dict", "format_utils", "utils"),
    *("default_planner", "planner_helpers", "resharding", "_dedup_save_plans"),
    *("_nested_dict", "_traverse", "_sharded_tensor_utils"),
    *("filesystem", "_fsspec_filesystem", "_storage_utils", "_extension"),
    *("staging", "_state_dict_stager", "_async_thread_executor", "_async_process_executor"),
)

_CANNOT_RUN = {
    "a GPU": [
        ("_OverlappingCpuLoader.*", ""),
        ("", r"=> (loader = _OverlappingCpuLoader|pin_memory_utils|self._staging_stream =)"),
        ("DefaultStager._stage", r"^if not \(self._staging_stream|non_blocking_copy: => if"),
        ("DefaultStager.__init__", r"^if not torch.accelerator.is_available\(\): => self"),
        ("BlockingAsyncStager.stage", r"self.state_dict_cache"),  # It pins the memory.
        ("", r'=> raise ValueError\("(Multiple devices found|Device mismatch)'),
        ("async_save", r'^if torch.device\("cpu"\) not in pg'),
    ],
    # Told to use the CPU all the same, it crashes the process as it gathers a full state dict.
    "FSDP1, which asks for a GPU": [
        ("_get_fqns", r"^elif isinstance\(curr_obj, FSDP\)|_FLAT_PARAM|FSDP_WRAPPED|^if prefix:"),
        ("_verify_options", r"^if (fsdp_modules|options.full_state_dict):"),
        ("_verify_state_dict", r"fsdp_state|^if _FLAT_PARAM"),
        ("_get_fsdp_process_group", ""),
        (
            ":_get_optim_state_dict",
            r"^if info.fsdp_modules|_orig_mod|^for . in .*osd\[|=> for k in",
        ),
        (":_load_optim_state_dict", r"original_fqn|fqns|^for g in|osd_state"),
        ("rewrite_dict", r"inner_|shard_md"),  # Shards of shards, in FSDP1 with tensor parallelism.
    ],
    "an environment that has pyzstd and no zstandard": [("ZStandard.transform_*", "")],
    "no public function of these modules calls it": [
        *((each, "") for each in ("_print_nested", ":get_element", ":unflatten_state_dict")),
        *((each, "") for each in ("_create_default_metadata_only_plan", "_assert_same_keys")),
        *((each, "") for each in ("_normalize_device_info", "_ReplicationStager.*")),
        *((each, "") for each in ("_patch_optimizer_state_dict", "_load_state_dict_from_keys")),
        ("_should_include_key", ""),
        ("FileSystem.ls", ""),
    ],
    "dead code, since its callers have seen to that": [
        ("FileSystem.*", r"^if not isinstance\(path, Path\): => path = Path"),
        ("_reconstruct", r"^if deep: => (if state|if hasattr|for key)"),
        ("_state_dict_fn", ""),
        ("_traverse_obj", r"^elif isinstance\(value, \(?list.*=> return"),
        ("_EmptyStateDictLoadPlanner.set_up_planner", r"^if not self._should_include_key"),
        ("state_dict_loader.py:load", r"^if key not in state_dict"),
        ("_get_*_state_dict", r"^if not info.handle_"),
        ("_load_optim_state_dict", r"^if not info.handle_"),
    ],
    "an assertion about the library's own state": [
        ("", r"^if (?!master_|self.checkpoint_id)[\w.]+ is None: => raise AssertionError"),
        ("", r"^if len\((fqns|all_plans)\) != .*=> raise AssertionError"),
        ("", r"^if not isinstance\((?!data).*=> raise AssertionError"),
        ("_get_fqns", r"=> raise "),
        ("filesystem.py:*", r"=> raise AssertionError\(.Tensor must be on CPU"),
    ],
}
_NOT_DRAWN = {
    "it runs in a process that a rank starts, which is tested but not measured": [
        ("_checkpointing_subprocess", "")
    ],
    "a wrong argument, which only raises or warns": [
        ("", r"=> (raise |warnings.warn|logger.warning)")
    ],
    "a ShardedTensor with several shards on a rank, which the system torchrec draws": [
        ("", r"ShardedTensor"),
        *((each, "") for each in ("rewrite_dict", "_find_shard", "sharded_tensor_func")),
    ],
    "a planner of the user's own, whose plans are wrong or differ in their form": [
        *((each, "") for each in ("_check_box_*", "_validate_global_plan", "_compare_save_plans")),
        ("_create_global_plan", r"error"),
    ],
    "_fqn_modifiers, with which set_state_dict does not find an optimizer's state": [
        ("", r"dsd_fqn_modifiers|removed_fqn")
    ],
    "objects with slots or their own way to be pickled, and tensors with attributes": [
        *((each, "") for each in ("deepcopy_with_tensor_offload", "_reconstruct")),
        ("_offload_tensor", ""),
    ],
    "a checkpoint of an older release, or one that was saved without flattening": [
        ("default_planner.py:*", r"^if (self.flatten_state_dict|old_keys|metadata.planner_data)"),
        ("", r'^if (version is None|getattr\(metadata, "storage_meta"|planner.flatten_state)'),
    ],
    "storage other than the local file system, or a storage class of the user's own": [
        ("validate_checkpoint_id", ""),
        ("_storage_setup", ""),
        ("", r'getattr\(storage_(reader|writer), "checkpoint_id"|"kwargs" in inspect'),
        ("transform_load_stream", ""),
    ],
    "a pipeline, in which a rank has only some of the weights and groups": [
        ("", r"^if obj.device_mesh.get_coordinate|^if not osd:|^if not local_chunks"),
        ("_unflatten_optim_state_dict", r"pg_state|^for k in param_group"),
    ],
    "an optimizer without a learning rate": [("_init_optim_state", r'^if "lr" in')],
    "a job with no process group, no garbage collector, or a profiler": [
        ("async_save", r"^if dist.is_available"),
        *((each, "") for each in ("get_world_size", "_gc_context", "_profile")),
    ],
    "a stager that the job closes or waits for by itself": [
        *((each, "") for each in ("DefaultStager.close", "DefaultStager.synchronize_staging")),
        ("maybe_close_owned_async_stager", ""),
    ],
    "a reader that asks for more than an item has, as none of DCP's does": [("_ReaderView.*", "")],
    "a writing process that fails, ends, or would listen beyond loopback": [
        ("_async_process_executor.py:*", "")
    ],
}

CHECKPOINT_CODE = CheckpointCode(
    tuple(f"torch/distributed/checkpoint/{each}.py" for each in _MODULES),
    _CANNOT_RUN,
    _NOT_DRAWN,
)
