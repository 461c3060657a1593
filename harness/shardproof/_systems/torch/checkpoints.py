"""Saves and loads a job: with torch.distributed.checkpoint, or whole with `torch.save`."""

from __future__ import annotations

import os
import tempfile
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed._shard import sharded_tensor
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    set_model_state_dict,
    set_optimizer_state_dict,
)
from torch.distributed.tensor import Shard

from shardproof._systems.torch.background import Background
from shardproof._systems.torch.loaders import ModelLoader
from shardproof._systems.torch.model import local_block
from shardproof._systems.torch.state import JobState

_WRITERS: dict[str, dict[str, Any]] = {
    "default": {},
    "file-per-tensor": {"single_file_per_rank": False},
    "unsynced": {"sync_files": False},
    "threads": {"thread_count": 3},
    "zstd": {"_extensions": [ZStandard()]},
    "safetensors": {"serialization_format": SerializationFormat.SAFETENSORS},
}
_PLANNERS = {
    "cached": {"enable_plan_caching": True},
    "cached-with-exports": {"enable_plan_caching": True},
    "unflattened-shards": {"flatten_sharded_tensors": False},
    "lowest-rank": {"dedup_save_to_lowest_rank": True},
}


class Writer(dcp.FileSystemWriter):  # type: ignore[misc]
    """It can be made to wait, so that a step surely comes before its first write."""

    go = threading.Event()

    def write_data(self, plan: Any, planner: Any) -> Any:
        self.go.wait()
        return super().write_data(plan, planner)


def _as_sharded_tensor(value: Any) -> Any:
    """FSDP1 and TorchRec give a table in this form. It shares the memory of the DTensor."""
    if getattr(value, "placements", None) != (Shard(0),) or value.ndim != 2:
        return value
    first, _, rows = local_block(value)
    shard = sharded_tensor.Shard.from_tensor_and_offsets(rows, [first, 0], dist.get_rank())
    return sharded_tensor.init_from_local_shards([shard] if len(rows) else [], *value.shape)


class TorchCheckpoints:
    def __init__(self, state: JobState, options: dict[str, Any], writers: Any) -> None:
        self._state = state
        self._options = options
        self._planning = planning = options.get("planning", "default")
        self._group = writers if planning == "own-group" else None
        self._background = Background(background := options.get("background", "thread"), writers)
        # No event of this process could tell a writer in another one to go on.
        writer = dcp.FileSystemWriter if background == "process" else Writer
        # A job keeps these from save to save, or the cache of plans would serve nothing.
        self._make_writer = partial(writer, **_WRITERS[options.get("writer", "default")])
        self._writer = self._make_writer("")
        self._naming = options.get("naming", "text")
        self._planner = dcp.DefaultSavePlanner(**_PLANNERS.get(planning, {}))

    def save(self, path: str, save_path: str, meanwhile: Any = lambda: None) -> None:
        if save_path == "full":
            self._save_whole(path)
            return
        if self._planning == "cached-with-exports":
            self._export_model()
        is_alone = self._planning == "rank-0-alone"
        handed = self._handed(self._gathered() if is_alone else self._state)
        if is_alone and dist.get_rank():
            meanwhile()
            return
        arguments = {"checkpoint_id": path, "planner": self._planner, "no_dist": is_alone}
        arguments["use_collectives"] = self._planning != "per-rank"
        if save_path != "async-by-id":
            arguments["storage_writer"] = self._writer
        if save_path == "save":
            Writer.go.set()
            self._save_now(self._as_tensors(handed), **arguments, process_group=self._group)
            return

        def before_writing() -> None:
            meanwhile()
            Writer.go.set()

        Writer.go.clear()
        self._background.save(handed, before_writing, **arguments)

    def restore(self, path: str, save_path: str) -> None:
        if save_path == "full":
            self._restore_whole(path)
            return
        handed = self._handed(self._state)
        wanted = self._as_tensors(handed)
        if self._naming == "positional":
            dcp.load(wanted, dcp.FileSystemReader(path), process_group=self._group)
        else:
            dcp.load(wanted, checkpoint_id=self._named(path), process_group=self._group)
        if self._options["state"] != "stateful":
            self._state.load_state_dict(wanted | {"model": handed["model"]})

    def load_model(self, path: str, save_path: str, loader: str, towers: dict[str, Any]) -> None:
        """`towers` has the wanted ones, by the prefix of their keys. With none, all is loaded."""
        options = self._state.options or StateDictOptions()
        options = replace(options, strict=options.strict and not towers)
        is_stateful = self._options.get("state") == "stateful"
        ModelLoader(self._state.model, options, towers, is_stateful).load(path, save_path, loader)

    def _as_tensors(self, state: dict[str, Any]) -> dict[str, Any]:
        if self._options.get("tensors") != "sharded":
            return state
        return state | {"model": {k: _as_sharded_tensor(v) for k, v in state["model"].items()}}

    def _export_model(self) -> None:
        """The planner then has other plans in its cache than the checkpoint needs."""
        folder = [tempfile.mkdtemp()]
        dist.broadcast_object_list(folder)
        model = self._state.state_dict()["model"]
        dcp.save({"model": model}, checkpoint_id=folder[0], planner=self._planner)

    def _save_now(self, handed: Any, checkpoint_id: str, storage_writer: Any, **more: Any) -> None:
        if self._naming == "positional":
            dcp.save(handed, self._make_writer(checkpoint_id), **more)
        elif self._naming == "url":  # DCP then chooses the writer that it also uses for S3.
            dcp.save(handed, checkpoint_id=self._named(checkpoint_id), **more)
        else:
            folder = self._named(checkpoint_id)
            dcp.save(handed, checkpoint_id=folder, storage_writer=storage_writer, **more)

    def _named(self, path: str) -> str | Path:
        if self._naming == "url":
            return f"file://{os.path.abspath(path)}"
        return Path(path) if self._naming == "path" else path

    def _handed(self, state: JobState | dict[str, Any]) -> dict[str, Any]:
        if self._options["state"] == "stateful":
            return {"job": state}
        return state.state_dict() if isinstance(state, JobState) else state

    def _gathered(self) -> dict[str, Any]:
        """Every rank takes part, but only rank 0 gets the weights."""
        options = self._state.options or StateDictOptions()
        options = replace(options, full_state_dict=True, cpu_offload=True)
        return replace(self._state, options=options).state_dict()

    def _save_whole(self, path: str) -> None:
        state = self._gathered()
        if not dist.get_rank():
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            torch.save(state, path)

    def _restore_whole(self, path: str) -> None:
        how, state = self._options["full_loading"], torch.load(path)
        options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=how != "each-rank")
        if options.broadcast_from_rank0 and dist.get_rank():
            state |= {"model": {}, "optimizer": {}}
        job = replace(self._state, options=options)
        if how == "from-rank-0":
            set_model_state_dict(job.model, state["model"], options=options)
            set_optimizer_state_dict(job.model, job.optimizers, state["optimizer"], options=options)
            job.load_others(state)
        else:
            job.load_state_dict(state)
