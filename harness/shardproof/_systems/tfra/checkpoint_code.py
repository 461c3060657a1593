"""Names the Python code with which TFRA saves and restores. Its kernels are not measured."""

from shardproof._core.checkpoint_code import CheckpointCode

_HOME = "tensorflow_recommenders_addons/dynamic_embedding/python"
_OF_A_TABLE = (
    "*.save_to_file_system",
    "*.load_from_file_system",
    "*_gather_saveables*",
    "*._Saveable.*",
)
_MODULES = (
    "ops/tf_save_restore_patch.py",
    "ops/warm_start_util.py",
    "train/checkpoint.py",
    "train/saver.py",
    "keras/models.py",
    "keras/callbacks.py:DEHvdModelCheckpoint.*",
    "ops/dynamic_embedding_creator.py:*FileSystemSaver*",
    "ops/dynamic_embedding_variable.py:_list_de_variable_saved_files*",
    "ops/dynamic_embedding_variable.py:_insert_de_shard*",
    "ops/dynamic_embedding_variable.py:load_de_variable*",
    "ops/dynamic_embedding_variable.py:Variable.*_file_system*",
    "ops/dynamic_embedding_variable.py:*_gather_saveables*",
    *(f"ops/cuckoo_hashtable_ops.py:{each}" for each in _OF_A_TABLE),
    *(f"ops/redis_table_ops.py:{each}" for each in _OF_A_TABLE),
    "ops/shadow_embedding_ops.py:*_gather_saveables*",
    "ops/tf_patch.py:*bind_object*",
)

_CANNOT_RUN = {
    "a GPU": [("", r"^if .*\bGPU\b.*=> return hkv_ops")],
    "another release of TensorFlow": [
        ("_DynamicEmbeddingSingleDeviceSaver.*", ""),
        ("de_save_model", r"^if keras_saved_model_save is not None: => .*keras_original"),
        ("DECheckpoint._redirect_new_de_dir", r"^if hasattr\(self._saver, .*=> named_saveable"),
        ("DECheckpoint._redirect_new_de_dir", r"^elif hasattr\(self._saver.*=> for "),
        ("tf_write_func_impl", r"=> return super\(DECheckpoint, self\)\.write"),
        (
            "load_de_variable_from_file_system*",
            r"^if (_shard_tmp|shard) is None: => (?!\w+ = table)",
        ),
        ("gather_ops_or_named_saveables", r"^if len\(result_tuple\) == 4: => _, _"),
    ],
    "it runs only as the library is imported": [("patch_on_tf_save_restore", "")],
    "dead code": [
        ("_replace_var_in_spec_name", r"^if out is None: => raise"),
        ("_redirect_new_de_dir", r"^if hasattr\(saveable, '_saver_config'\): => for "),
    ],
}
_NOT_DRAWN = {
    "a wrong argument, which only raises": [("", r"=> raise (Value|Type|Runtime)Error")],
    "a folder that is missing, or is in a file's place": [
        ("Saver.save", r"^if not gfile.IsDirectory"),
        ("_save_model", r"^if 'is a directory'"),
    ],
    "there would be nothing to restore": [
        (
            "Saver.*",
            r"^if not self._is_empty: => (if|return)|^if self._is_empty: => return( None)?$",
        ),
        ("_gather_saveables_for_checkpoint", r"^if self._checkpoint: => return \{\}"),
        ("_traverse_emb_layers_and_save", r"^if include_optimizer is True: => if"),
        ("Saver.save", r"^if write_state: => if"),
    ],
    "a Saver in eager mode, a DECheckpoint in a session, or the deprecated V1 format": [
        ("Saver.*", r"^if context.executing_eagerly\(\): => (self._build_eager|with)"),
        ("Saver.save", r"^if not context.executing_eagerly\(\): => if|^if self._write_version"),
        ("DECheckpoint._redirect_new_de_dir", r"^if (use_session|self._object_graph_feed)"),
    ],
    "a saver class of the user's own": [
        ("", r"^if type\(.*saveable\).__name__.*=> (for obj|return False)"),
        ("_traverse_emb_layers_and_save", r"^if not isinstance\(de_var.kv_creator"),
    ],
    "under Horovod, a table that is no HvdAllToAllEmbedding": [
        ("", r'^if not hasattr\(var.params, "_created_in_class"|^if issubclass\(a2a_emb'),
        ("_handle_model_or_variable", r"^if _filter_de_tw\(obj\)"),
    ],
    "a prefix that is named like TFRA's own folders, against its warning": [
        ("DECheckpoint.restore", r"^if (global_step is|len\(corresponding)"),
        ("_delete_redundant_de_dir", r"^if file_io.is_directory"),
    ],
    "a Saver raises for a dictionary before it comes to this": [
        ("Saver._build", r"=> self._var_list.pop")
    ],
    "None in place of the default proc_size": [("_file_system", r"^if proc_size:")],
}

CHECKPOINT_CODE = CheckpointCode(
    tuple(f"{_HOME}/{each}" for each in _MODULES), _CANNOT_RUN, _NOT_DRAWN
)
