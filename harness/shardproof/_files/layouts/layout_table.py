"""The layouts that shardproof knows. Every row that recognises a folder or a file checks it."""

from collections.abc import Callable

from shardproof._files.contents import Checkpoint
from shardproof._files.layouts import hugging_face, lightning, megatron, torchtitan
from shardproof._files.layouts.saved_folder import SavedFolder

# Each returns whether it has recognised the layout, and adds what is wrong to the checkpoint.
OF_FOLDERS: list[Callable[[SavedFolder], bool]] = [
    hugging_face.check_trainer,
    hugging_face.check_adapter,
    hugging_face.check_accelerate,
    lightning.check_sharded,
    megatron.check_iteration,
    torchtitan.check_step,
]
OF_FILES: list[Callable[[Checkpoint], bool]] = [lightning.check_file]
