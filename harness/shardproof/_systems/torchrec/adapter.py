"""Drives TorchRec: one process a rank, over gloo."""

from __future__ import annotations

import os
import tempfile
import threading
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed._shard.sharded_tensor import ShardedTensor

from shardproof._systems.torchrec.collision import Collisions
from shardproof._systems.torchrec.model import TorchRecModel, make_optimizer, shard
from shardproof.adapter import (
    Peers,
    Shard,
    TableShard,
    initial_rows,
    replica,
    slopes,
    table_shard,
    whole_rows,
    widened,
    with_rows,
)

_ZCH_STEPS = "_current_iter_tensor"
_OTHER_DTYPE = {"float32": "float16", "float16": "float32"}


def versions() -> dict[str, str]:
    return {"torchrec": version("torchrec"), "torch": version("torch")}


class SlowDisk(dcp.FileSystemWriter):  # type: ignore[misc]
    """It writes nothing until it is told to, so that a step surely comes first."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.go = threading.Event()

    def write_data(self, plan: Any, planner: Any) -> Any:
        self.go.wait()
        return super().write_data(plan, planner)


class Adapter:
    def __init__(self) -> None:
        self._peers = Peers()
        self.rank, self.size = self._peers.rank, self._peers.size
        meeting = os.path.join(tempfile.gettempdir(), os.urandom(8).hex())
        store = dist.FileStore(self._peers.gather(meeting)[0], self.size)
        dist.init_process_group("gloo", store=store, rank=self.rank, world_size=self.size)
        self._writers = dist.new_group()  # A save's collectives must not mix with a step's.

    def build(self, model: dict[str, Any], salt: int, ranks: int) -> None:
        options = model["options"]
        self._salt = salt
        self._converts = options.get("restored_dtype") == "other"
        tables = model["tables"]
        if salt and self._converts:
            tables = [{**table, "dtype": _OTHER_DTYPE[table["dtype"]]} for table in tables]
        self._tables = {table["name"]: table for table in tables}
        self._zch = (
            Collisions(options, tables, self.size) if options["collision"] == "zch" else None
        )
        plan = options.get("plan", "zch")
        if salt and options.get("restored_plan", "same") != "same":
            plan = options["restored_plan"]
        recommender = TorchRecModel(tables, options, salt, self._zch)
        self._model = shard(recommender, plan, model["optimizer"], self.size)
        self._optimizer = make_optimizer(
            self._model, model["optimizer"], options["learning_rate"] == "warm-up"
        )
        for index, table in enumerate(tables):
            if self._zch:  # All rows start alike, so an id that has none reads the same anywhere.
                _local(self._weight(table["name"])[1])[0][2].fill_(1 + salt)
                continue
            rows = initial_rows(table, index, salt)
            self.insert(table["name"], list(range(len(rows))), rows.tobytes())

    def age(self, steps: int, saves: int) -> None:
        self.build_slots()
        for state in self._optimizer.state.values():
            if "step" in state:
                state["step"].fill_(steps)
        for key, value in self._model.state_dict().items():
            if key.endswith(_ZCH_STEPS):
                value.fill_(steps)

    def build_slots(self) -> None:
        """A fused optimizer has its state from the start. The others make theirs in a step."""
        (_, fused), *others = self._optimizer.optimizers
        fused.step()  # It trains nothing, but a warm-up around it starts to count.
        for _, optimizer in others:
            optimizer.init_state()
        for state in self._optimizer.state.values():
            for value in (value for name, value in state.items() if name != "warmup"):
                for tensor in _local(value):
                    tensor[2].add_(100 * self._salt)

    def insert(self, table: str, keys: list[Any], rows: bytes) -> None:
        if self._zch:  # An id gets its row, and that row's first value, in training.
            return
        shape = self._tables[table]
        values = np.frombuffer(rows, shape["dtype"]).reshape(-1, shape["dim"])
        for first, column, tensor in _local(self._weight(table)[1]):
            block = tensor.numpy()
            own = values[:, column : column + block.shape[1]].astype(block.dtype).tobytes()
            block[:] = with_rows(block, range(first, first + len(block)), keys, own)

    def train(self, batch: dict[str, list[Any]]) -> None:
        ids = {name: self._ids(name, keys) for name, keys in batch.items()}
        if self._zch and not self.rank:
            ids = {name: each + self._zch.padding(name) for name, each in ids.items()}
        samples = max(self._peers.gather(max([1, *map(len, ids.values())])))
        self._optimizer.zero_grad()  # It also hands the learning rate to the fused kernel.
        rows, heads = self._model(ids, samples)
        loss = torch.zeros(())
        for (name, table), head in zip(self._tables.items(), heads):
            gradients = torch.tensor(slopes(batch[name], table["dim"]))
            used = rows[name][: len(gradients)].float()
            loss += (used * gradients).sum() + (head * gradients[:1]).sum()
        (loss * self.size).backward()  # Gradients are averaged over the ranks.
        self._optimizer.step()
        if hasattr(self._model.module, "average"):
            self._model.module.average.mul_(0.75)

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        if save_path == "save":
            dcp.save(self._state(), checkpoint_id=prefix)
        else:
            by_id = save_path == "async-by-id"
            to = (
                {"checkpoint_id": prefix}
                if by_id
                else {"storage_writer": dcp.FileSystemWriter(prefix)}
            )
            dcp.async_save(self._state(), process_group=self._writers, **to).result()
        return prefix

    def save_while_training(
        self, prefix: str, save_path: str, keep: int, batch: dict[str, list[Any]]
    ) -> str:
        disk = SlowDisk(prefix)
        saving = dcp.async_save(self._state(), storage_writer=disk, process_group=self._writers)
        self.train(batch)
        disk.go.set()
        saving.result()
        return prefix

    def next_checkpoint(self, prefix: str, save_path: str, keep: int) -> str:
        return prefix

    def restore(self, checkpoint: str, save_path: str) -> None:
        state = self._state()
        dcp.load(state, checkpoint_id=checkpoint)
        self._model.load_state_dict(state["model"])
        optimizer = self._optimizer.state_dict()
        optimizer["state"].update(state["optimizer"])
        self._optimizer.load_state_dict(optimizer)

    def load(self, checkpoint: str, save_path: str, loader: str, tables: list[str]) -> None:
        state = self._model.state_dict()
        wanted = state
        if loader == "some-tables":
            wanted = dict(map(self._weight, tables))
            wanted |= {key: x for name in tables for key, x in self._map_of(name).items()}
        dcp.load({"model": wanted}, checkpoint_id=checkpoint)
        self._model.load_state_dict({**state, **wanted})

    def export(self) -> list[Shard]:
        states = self._optimizer.state_dict()["state"]
        tables, replicas = [], []
        for name in self._tables:
            key, weight = self._weight(name)
            tables.append(self._list(name, None, weight))
            state = {each.rpartition(".")[2]: x for each, x in states.get(key, {}).items()}
            # A rank that holds none of the table does not know its slots.
            for slot in sorted(set().union(*self._peers.gather(list(state)))):
                if slot == "step":
                    replicas.append(replica(f"{name}.step", "counter", state[slot]))
                else:
                    tables.append(self._list(name, slot, state.get(slot)))
            for key, value in self._map_of(name).items():
                if key.endswith(_ZCH_STEPS):
                    replicas.append(replica(f"{name}.zch_steps", "counter", value))
                elif key.endswith(("_counts", "_last_access_iter")):
                    tables.append(self._list_by_id(name, key.rpartition("._")[2], value))
        if "__warmup" in states:
            replicas.append(replica("warm-up", "counter", states["__warmup"]["warmup"]))
        if hasattr(self._model.module, "average"):
            replicas.append(replica("average", "weight", self._model.module.average))
        for key, weight in self._model.named_parameters():
            if key.startswith("heads"):
                replicas.append(replica(key, "weight", weight.detach()))
                for slot, value in states.get(key, {}).items():
                    role = "counter" if slot == "step" else "dense-slot"
                    replicas.append(replica(f"{key}.{slot}", role, value))
        return [{"tables": tables, "replicas": replicas}]

    def lookup(self, table: str, keys: list[Any]) -> bytes:
        self._model.eval()  # Otherwise ZCH would admit the ids.
        with torch.no_grad():
            rows = self._model({table: self._ids(table, keys)}, len(keys))[0][table].numpy()
        self._model.train()
        stored = rows.astype(self._stored_dtype(table))  # The layer gives float32.
        return bytes((widened(stored) if self._converts else stored).tobytes())

    def leave(self) -> None:
        dist.destroy_process_group()

    def _state(self) -> dict[str, Any]:
        # Which weights have empty state differs from rank to rank, and each would need its key.
        slots = {key: x for key, x in self._optimizer.state_dict()["state"].items() if x}
        return {"model": self._model.state_dict(), "optimizer": slots}

    def _weight(self, table: str) -> tuple[str, Any]:
        weights = self._model.state_dict().items()
        return next((key, each) for key, each in weights if key.endswith(f".{table}.weight"))

    def _stored_dtype(self, table: str) -> str:
        return str(self._weight(table)[1].dtype).removeprefix("torch.")

    def _ids(self, table: str, keys: list[int]) -> list[int]:
        return self._zch.raw_ids(table, keys) if self._zch else keys

    def _map_of(self, table: str) -> dict[str, Any]:
        """The state with which ZCH maps the table's raw ids to rows."""
        state = self._model.state_dict().items() if self._zch else ()
        return {key: x for key, x in state if f"._managed_collision_modules.{table}." in key}

    def _list_by_id(self, table: str, slot: str | None, tensor: Any) -> TableShard:
        assert self._zch
        held = {key.rpartition(".")[2]: x for key, x in self._map_of(table).items()}
        ((_, _, ids),) = _local(held["_mch_sorted_raw_ids"])
        ((_, _, rows_of_ids),) = _local(held["_mch_remapped_ids_mapping"])
        ((first, _, values),) = _local(tensor)
        keys, places = self._zch.places(table, self.rank, ids)
        values = values.numpy().reshape(len(values), -1)
        if slot and slot.startswith("mch_"):  # It lies beside the ids.
            return table_shard(table, slot, keys, values[places] * (places >= 0)[:, None])
        rows = np.where(places >= 0, rows_of_ids.numpy()[places] - first, -1)
        return table_shard(table, slot, keys, values[rows])

    def _list(self, table: str, slot: str | None, tensor: Any) -> TableShard:
        if self._zch:
            return self._list_by_id(table, slot, tensor)
        rows = self._tables[table]["rows"]
        # Row-wise state is flat: a number for each row of each column shard.
        blocks = [
            (first % rows, column + first // rows, each.numpy().reshape(len(each), -1))
            for first, column, each in _local(tensor)
        ]
        if self._converts:
            blocks = [(first, column, widened(each)) for first, column, each in blocks]
        dtypes = self._peers.gather([each.dtype.name for _, _, each in blocks])
        return whole_rows(self._peers, table, slot, max(dtypes)[0], blocks)


def _local(tensor: Any) -> list[tuple[int, int, Any]]:
    """This rank's blocks of the live tensor, each after its first row and column."""
    if not isinstance(tensor, ShardedTensor):
        return [] if tensor is None else [(0, 0, tensor.detach())]
    shards = [([*x.metadata.shard_offsets, 0], x.tensor.detach()) for x in tensor.local_shards()]
    return [(place[0], place[1], each) for place, each in shards if each.numel()]
