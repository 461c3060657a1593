"""Saves and loads a job: with torch.distributed.checkpoint, or whole with `torch.save`."""

from __future__ import annotations

import os
import tempfile
import threading
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    set_model_state_dict,
    set_optimizer_state_dict,
)

from shardproof._systems.torch.state import JobState

_WRITERS: dict[str, dict[str, Any]] = {
    "default": {},
    "file-per-tensor": {"single_file_per_rank": False},
    "threads": {"thread_count": 3},
    "zstd": {"_extensions": [ZStandard()]},
    "safetensors": {"serialization_format": SerializationFormat.SAFETENSORS},
}
_PLANNERS = {
    "cached": {"enable_plan_caching": True},
    "lowest-rank": {"dedup_save_to_lowest_rank": True},
}


class Writer(dcp.FileSystemWriter):  # type: ignore[misc]
    """It can be made to wait, so that a step surely comes before its first write."""

    go = threading.Event()

    def write_data(self, plan: Any, planner: Any) -> Any:
        self.go.wait()
        return super().write_data(plan, planner)


class TorchCheckpoints:
    def __init__(self, state: JobState, options: dict[str, Any], writers: Any) -> None:
        self._state = state
        self._options = options
        self._writers = writers
        # A job keeps these from save to save, or the cache of plans would serve nothing.
        self._writer = Writer("", **_WRITERS[options.get("writer", "default")])
        self._planner = dcp.DefaultSavePlanner(**_PLANNERS.get(options.get("planning", ""), {}))

    def save(self, path: str, save_path: str, meanwhile: Any = lambda: None) -> None:
        if save_path == "full":
            self._save_whole(path)
            return
        arguments = {"checkpoint_id": path, "planner": self._planner}
        arguments["use_collectives"] = self._options["planning"] != "per-rank"
        if save_path != "async-by-id":
            arguments["storage_writer"] = self._writer
        if save_path == "save":
            Writer.go.set()
            dcp.save(self._handed(), **arguments)
            return
        Writer.go.clear()
        saving = dcp.async_save(self._handed(), process_group=self._writers, **arguments)
        meanwhile()
        Writer.go.set()
        saving.result()

    def restore(self, path: str, save_path: str) -> None:
        if save_path == "full":
            self._restore_whole(path)
            return
        handed = self._handed()
        dcp.load(handed, checkpoint_id=path)
        if self._options["state"] != "stateful":
            self._state.load_state_dict(handed)

    def load_model(self, path: str, save_path: str, loader: str, prefixes: tuple[str, ...]) -> None:
        """Without `prefixes`, it loads all of the model."""
        model, strict = self._state.model, not prefixes

        def chosen(state: dict[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in state.items() if key.startswith(prefixes or "")}

        if save_path == "full" or loader == "converted":
            whole = {} if dist.get_rank() else chosen(self._read_whole(path, save_path)["model"])
            set_model_state_dict(model, whole, options=replace(_from_rank_0(), strict=strict))
            return
        wanted = {"model": chosen(get_model_state_dict(model))}
        dcp.load(
            {"job": wanted} if self._options["state"] == "stateful" else wanted,
            storage_reader=dcp.FileSystemReader(path),
            no_dist=loader == "each-rank-alone",
        )
        set_model_state_dict(model, wanted["model"], options=StateDictOptions(strict=strict))

    def _handed(self) -> dict[str, Any]:
        is_stateful = self._options["state"] == "stateful"
        return {"job": self._state} if is_stateful else self._state.state_dict()

    def _save_whole(self, path: str) -> None:
        options = StateDictOptions(full_state_dict=True, cpu_offload=True)
        state = replace(self._state, options=options).state_dict()
        if not dist.get_rank():
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            torch.save(state, path)

    def _restore_whole(self, path: str) -> None:
        how, state = self._options["full_loading"], torch.load(path)
        options = replace(_from_rank_0(), broadcast_from_rank0=how != "each-rank")
        if options.broadcast_from_rank0 and dist.get_rank():
            state |= {"model": {}, "optimizer": {}}
        job = replace(self._state, options=options)
        if how == "from-rank-0":
            set_model_state_dict(job.model, state["model"], options=options)
            set_optimizer_state_dict(job.model, job.optimizers, state["optimizer"], options=options)
            job.load_others(state)
        else:
            job.load_state_dict(state)

    def _read_whole(self, path: str, save_path: str) -> Any:
        if save_path == "full":
            return torch.load(path)
        dcp_to_torch_save(path, converted := os.path.join(tempfile.mkdtemp(), "converted.pt"))
        state = torch.load(converted)
        return state.get("job", state)


def _from_rank_0() -> StateDictOptions:
    return StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
