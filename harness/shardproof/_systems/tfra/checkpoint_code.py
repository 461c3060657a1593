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

CHECKPOINT_CODE = CheckpointCode(tuple(f"{_HOME}/{each}" for each in _MODULES))
