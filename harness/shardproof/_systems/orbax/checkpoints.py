"""Saves and restores a tree, with a checkpointer or a `CheckpointManager`."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import jax
import orbax.checkpoint as ocp

from shardproof.adapter import Refusal

_MANAGERS = ("manager", "pruning-manager")
_SMALL_CHUNK_BYTES = 64
_MOST_CHUNKS = 8


class OrbaxCheckpoints:
    def __init__(self, options: dict[str, Any]) -> None:
        self.saves = 0  # A manager numbers its saves so. A restore goes on from its own number.
        self._options = options
        self._managers: dict[tuple[str, int | None], Any] = {}

    def name(self, prefix: str, save_path: str) -> str:
        is_numbered = save_path in _MANAGERS
        return os.path.join(os.path.dirname(prefix), str(self.saves + 1)) if is_numbered else prefix

    def save(
        self, state: Any, prefix: str, save_path: str, keep: int, meanwhile: Callable[[], None]
    ) -> str:
        name = self.name(prefix, save_path)
        arguments = ocp.args.PyTreeSave(state, jax.tree.map(self._save_arguments, state))
        if save_path in _MANAGERS:
            saver = self._manager(
                os.path.dirname(prefix), keep if save_path == "pruning-manager" else None
            )
            self.saves += 1
            if not saver.save(self.saves, args=arguments):
                raise Refusal(f"CheckpointManager.save returned False for step {self.saves}")
        else:
            make = ocp.Checkpointer if save_path == "checkpointer" else ocp.AsyncCheckpointer
            saver = make(self._handler())
            saver.save(os.path.abspath(name), args=arguments, force=True)
        meanwhile()
        if save_path != "checkpointer":
            saver.wait_until_finished()
        return name

    def restore(self, target: Any, checkpoint: str, save_path: str, partly: bool = False) -> Any:
        """`target` is a tree of arrays, or of NumPy's for a job that wants those."""
        if self._options["target"] == "abstract":
            target = jax.tree.map(_abstract, target)
        arguments = ocp.args.PyTreeRestore(
            target, ocp.checkpoint_utils.construct_restore_args(target), partial_restore=partly
        )
        if save_path not in _MANAGERS:
            return ocp.Checkpointer(self._handler()).restore(os.path.abspath(checkpoint), arguments)
        folder, number = os.path.split(checkpoint)
        self.saves = int(number)
        return self._new_manager(folder, read_only=True).restore(self.saves, args=arguments)

    def latest(self, folder: str) -> str | None:
        step = self._new_manager(folder, read_only=True).latest_step()
        return None if step is None else os.path.join(folder, str(step))

    def _manager(self, folder: str, keep: int | None) -> Any:
        if (folder, keep) not in self._managers:
            self._managers[folder, keep] = self._new_manager(folder, max_to_keep=keep)
        return self._managers[folder, keep]

    def _new_manager(self, folder: str, **more: Any) -> Any:
        is_async = self._options["manager_saves"] == "async"
        options = ocp.CheckpointManagerOptions(enable_async_checkpointing=is_async, **more)
        return ocp.CheckpointManager(
            os.path.abspath(folder), options=options, item_handlers=self._handler()
        )

    def _handler(self) -> Any:
        return ocp.PyTreeCheckpointHandler(
            use_ocdbt=self._options["store"] == "ocdbt",
            use_zarr3=self._options["zarr"] == "v3",
            use_compression=self._options["compression"] == "zstd",
        )

    def _save_arguments(self, array: Any) -> Any:
        if self._options["chunks"] == "shards":
            return ocp.SaveArgs()
        size = max(_SMALL_CHUNK_BYTES, array.nbytes // _MOST_CHUNKS)
        return ocp.SaveArgs(chunk_byte_size=size)


def _abstract(array: Any) -> Any:
    if not isinstance(array, jax.Array):
        return array
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=array.sharding)
