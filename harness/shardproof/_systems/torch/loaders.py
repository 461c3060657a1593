"""The ways of loading a model, or some of its tables, without its optimizer."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import format_utils
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    set_model_state_dict,
)


@dataclass
class ModelLoader:
    model: Any
    options: StateDictOptions
    towers: dict[str, Any]  # Those that are wanted, by the prefix of their keys. With none, all is.
    is_stateful: bool  # Whether the save was handed the job as one object.

    def load(self, path: str, save_path: str, loader: str) -> None:
        if loader == "converted":
            self._broadcast(path, _read_converted)
        elif loader == "converted-to-dcp":
            format_utils.torch_save_to_dcp(path, folder := tempfile.mkdtemp())
            self._load_in_place(self._wanted(), checkpoint_id=folder)
        elif loader == "broadcasting-reader":
            self._load_through_rank_0(path)
        elif loader == "unflattened":
            self._load_one_level(path)
        elif loader == "submodules":
            towers = set(self.towers.values())
            state = get_model_state_dict(self.model, submodules=towers, options=self.options)
            self._load_in_place({"model": state}, checkpoint_id=path)
        elif loader == "each-module":
            self._load_each_module(path)
        elif loader == "meta-model":  # As for a model that is built without memory for its weights.
            self.model.to_empty(device="meta")
            self._broadcast(path, torch.load)
        elif save_path == "full":
            self._broadcast(path, torch.load)
        else:
            self._load_shards(dcp.FileSystemReader(path), loader)

    def _load_shards(self, reader: Any, loader: str) -> None:
        wanted, arguments = self._wanted(), {"no_dist": loader == "each-rank-alone"}
        if loader == "partial":  # As for a model that has gained a layer since the save.
            wanted["added"] = torch.zeros(1)
            arguments["planner"] = dcp.DefaultLoadPlanner(allow_partial_load=True)
        elif loader == "into-meta":
            wanted["model"] = {key: _on_meta(value) for key, value in wanted["model"].items()}
        self._load_in_place(wanted, storage_reader=reader, **arguments)

    def _load_in_place(self, wanted: dict[str, Any], **arguments: Any) -> None:
        dcp.load({"job": wanted} if self.is_stateful else wanted, **arguments)
        set_model_state_dict(self.model, wanted["model"], options=self.options)

    def _load_each_module(self, path: str) -> None:
        """Each tower has a state dict of its own, with names that start within it."""
        options, states = replace(self.options, keep_submodule_prefixes=False), {}
        for prefix, tower in self.towers.items():
            own = get_model_state_dict(self.model, submodules={tower}, options=options)
            wanted = {"model": {prefix + key: value for key, value in own.items()}}
            dcp.load({"job": wanted} if self.is_stateful else wanted, checkpoint_id=path)
            states[tower] = own
        set_model_state_dict(self.model, states, options=self.options)

    def _load_one_level(self, path: str) -> None:
        """The planner is given the keys as the checkpoint has them, and fills the same tensors."""
        state, prefix = self._wanted()["model"], "job.model." if self.is_stateful else "model."
        planner = dcp.DefaultLoadPlanner(flatten_state_dict=False, flatten_sharded_tensors=False)
        dcp.load({prefix + key: x for key, x in state.items()}, checkpoint_id=path, planner=planner)
        set_model_state_dict(self.model, state, options=self.options)

    def _load_through_rank_0(self, path: str) -> None:
        """This reader cannot fill DTensors, so each rank gives it whole tensors."""
        whole = replace(self, options=replace(self.options, full_state_dict=True))
        whole._load_in_place(
            whole._wanted(),
            storage_reader=format_utils.BroadcastingTorchSaveReader(path),
            planner=format_utils.DynamicMetaLoadPlanner(),
        )

    def _broadcast(self, path: str, read: Any) -> None:
        whole = {} if dist.get_rank() else self._chosen(read(path)["model"])
        options = replace(self.options, full_state_dict=True, broadcast_from_rank0=True)
        set_model_state_dict(self.model, whole, options=options)

    def _wanted(self) -> dict[str, Any]:
        return {"model": self._chosen(get_model_state_dict(self.model, options=self.options))}

    def _chosen(self, state: dict[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in state.items() if k.startswith(tuple(self.towers) or "")}


def _read_converted(path: str) -> Any:
    converted = os.path.join(tempfile.mkdtemp(), "converted.pt")
    format_utils.dcp_to_torch_save(path, converted)
    state = torch.load(converted)
    return state.get("job", state)


def _on_meta(value: Any) -> Any:
    return value.to("meta") if torch.is_tensor(value) else value
