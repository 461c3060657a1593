"""Drives a user's own PyTorch model, with their own batches and save routine."""

from __future__ import annotations

import os
import sys
import tempfile
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from shardproof._live import torch_tensors
from shardproof._live.job import stored_in
from shardproof._live.pytorch import HeldValue, TorchModel, is_distributed, listed
from shardproof._rank.adapter import Refusal, Shard
from shardproof._rank.peers import Peers
from shardproof._state.exchange import Handed
from shardproof._systems.own_models.code import (
    MOST_TABLES,
    is_within_limits,
    load_functions,
    seed_of,
)

# What `save` and `restore` take depends on what `build` returns.
OWN = load_functions(
    os.environ["SHARDPROOF_MODEL"], save=None, restore=None, loss=["output", "labels"]
)


def versions() -> dict[str, str]:
    loaded = (name for name in ("torch", "torchrec") if name in sys.modules)
    return {name: str(getattr(sys.modules[name], "__version__", "unknown")) for name in loaded}


class Adapter:
    def __init__(self) -> None:
        peers = Peers()
        self.rank, self.size = peers.rank, peers.size
        meeting = os.path.join(tempfile.gettempdir(), os.urandom(8).hex())
        store = dist.FileStore(peers.gather(meeting)[0], self.size)
        dist.init_process_group("gloo", store=store, rank=self.rank, world_size=self.size)
        rank, size = str(self.rank), str(self.size)
        os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE=size, LOCAL_WORLD_SIZE=size)

    def build(self, model: dict[str, Any], salt: int, ranks: int) -> None:
        if hasattr(self, "_built"):  # The job that listed the tables goes on to the first case.
            return
        torch.manual_seed(0)
        built = OWN["build"]()
        is_model = (
            isinstance(built, tuple)
            and len(built) in (2, 3)
            and isinstance(built[0], torch.nn.Module)
        )
        if not is_model:
            raise TypeError(
                "build() must return (model, optimizer) or (model, optimizer, scheduler)"
            )
        self._built: tuple[Any, ...] = built
        self._model, self._optimizer = self._built[:2]
        self._scheduler = self._built[2] if self._built[2:] else None
        self._live = TorchModel(self._model, self._optimizer, self._scheduler)
        found = self._live.values()
        for entry in (
            x
            for x in found
            if x.role in ("weight", "dense-slot") and torch_tensors.is_tensor(x.value)
        ):
            for _, tensor in torch_tensors.blocks(entry.value):
                if tensor.is_floating_point():
                    tensor.add_(salt / 8)
        self._tables = self._choose_tables(found)

    def describe(self) -> list[list[Any]]:
        return [
            [name, "int64", torch_tensors.dtype_name(weight), weight.shape[1], weight.shape[0]]
            for name, weight in ((name, self._weight(name)) for name in self._tables)
        ]

    def is_distributed(self) -> bool:
        return is_distributed(self._model)

    def build_slots(self) -> None:
        """A job that starts again has taken no step, so its restore must make the slots."""

    def insert(self, table: str, keys: list[Any], rows: bytes) -> None:
        weight = self._weight(table)
        values = torch.frombuffer(bytearray(rows), dtype=weight.dtype).reshape(len(keys), -1)
        for (first, column), tensor in torch_tensors.blocks(weight):
            for key, row in zip(keys, values):
                if first <= key < first + len(tensor):
                    tensor[key - first] = row[column : column + tensor.shape[1]]

    def train(self, batch: dict[str, list[Any]]) -> None:
        torch.manual_seed(seed := seed_of(batch, self.rank))
        drawn = OWN["batch"](np.random.default_rng(seed))
        if not (isinstance(drawn, tuple) and len(drawn) == 2):
            raise TypeError("batch(rng) must return a tuple (features, labels)")
        features, labels = (torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in drawn)
        (OWN["loss"] or _usual_loss)(self._model(features), labels).backward()
        for optimizer in listed(self._optimizer):
            optimizer.step()
            optimizer.zero_grad()
        for scheduler in listed(self._scheduler):
            scheduler.step()
        # A checkpoint may hold any rank's buffers. So all take rank 0's now, and not, as under DDP,
        # only at the next step.
        for entry in self._live.values():
            if entry.is_local and entry.value.numel():
                dist.broadcast(entry.value, 0)

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        os.makedirs(prefix, exist_ok=True)
        if OWN["save"]:
            OWN["save"](*self._built, prefix)
        else:
            dcp.save(self._usual_state(), checkpoint_id=prefix)
        return prefix

    def next_checkpoint(self, prefix: str, save_path: str, keep: int) -> str:
        return prefix

    def restore(self, checkpoint: str, save_path: str) -> None:
        if OWN["restore"]:
            OWN["restore"](*self._built, checkpoint)
            return
        if not os.path.isdir(checkpoint):
            raise Refusal(f"there is no checkpoint in {checkpoint}")
        dcp.load(state := self._usual_state(), checkpoint_id=checkpoint)
        weights, slots = state["model"], state["optimizer"]
        set_state_dict(
            self._model, self._optimizer, model_state_dict=weights, optim_state_dict=slots
        )
        for number, scheduler in enumerate(listed(self._scheduler)):
            scheduler.load_state_dict(state[f"scheduler{number}"])

    def export(self) -> list[Shard]:
        return [self._live.shard(has_trained=False, as_tables=self._tables)]

    def lookup(self, table: str, keys: list[Any]) -> bytes:
        ((own, _),) = self._live.whole([x for x in self._live.values() if x.name == table]).values()
        return np.frombuffer(own.tobytes(), "u1").reshape(own.rows, -1)[keys].tobytes()

    def unreachable_rows(self) -> list[dict[str, Any]]:
        """A PyTorch model has no keyed rows."""
        return []

    def store_state(self, folder: str) -> list[Handed]:
        return stored_in(folder, self._live)

    def leave(self) -> None:
        dist.destroy_process_group()

    def _usual_state(self) -> dict[str, Any]:
        if hasattr(self._optimizer, "params"):
            raise TypeError("a TorchRec model needs its own functions save and restore")
        weights, slots = get_state_dict(self._model, self._optimizer)
        schedulers = {
            f"scheduler{at}": x.state_dict() for at, x in enumerate(listed(self._scheduler))
        }
        return {"model": weights, "optimizer": slots, **schedulers}

    def _weight(self, table: str) -> Any:
        return next(each.value for each in self._live.values() if each.name == table)

    def _choose_tables(self, found: list[HeldValue]) -> list[str]:
        """If the model has no embedding, its first weight matrix is compared row by row."""
        weights = (x for x in found if x.role == "weight" and not x.is_buffer)
        fitting = [
            x.name
            for x in weights
            if is_within_limits(x.value.shape, torch_tensors.dtype_name(x.value))
        ]
        embeddings = self._live.embeddings()
        return [name for name in fitting if name in embeddings][:MOST_TABLES] or fitting[:1]


def _usual_loss(output: Any, labels: Any) -> Any:
    """Any loss serves that gives the weights a gradient."""
    if not torch_tensors.is_tensor(output):
        raise TypeError("a model whose output is no tensor needs a function loss(output, labels)")
    return (output - 1).square().mean()
