"""Drives FSDP2 and DTensor: one process a rank, over gloo."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
import torch._dynamo  # An optimizer's first step would import it, in each rank.
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import StateDictOptions
from torch.distributed.tensor import DTensor

from shardproof._systems.torch.checkpoints import TorchCheckpoints
from shardproof._systems.torch.model import Recommender, bits, local_block, make_optimizers
from shardproof._systems.torch.nested_optimizer import leaves
from shardproof._systems.torch.sharding import distribute
from shardproof._systems.torch.state import Cursor, JobState, Progress
from shardproof.adapter import (
    Peers,
    Replica,
    Shard,
    TableShard,
    replica,
    slopes,
    whole_rows,
    widened,
    with_rows,
)

_STEPS_OF_A_SALT = 700


def versions() -> dict[str, str]:
    release, _, build = torch.__version__.partition("+")
    optional = {name: version(name) for name in ("safetensors", "zstandard") if find_spec(name)}
    return {"torch": release, "torch_build": build or "default", **optional}


class Adapter:
    def __init__(self) -> None:
        self._peers = Peers()
        self.rank, self.size = self._peers.rank, self._peers.size
        meeting = os.path.join(tempfile.gettempdir(), os.urandom(8).hex())
        store = dist.FileStore(self._peers.gather(meeting)[0], self.size)
        dist.init_process_group("gloo", store=store, rank=self.rank, world_size=self.size)
        self._writers = dist.new_group()  # A save's collectives must not mix with a step's.

    def build(self, model: dict[str, Any], salt: int, ranks: int) -> None:
        self._options = options = model["options"]
        self._salt, tables, sharding = salt, model["tables"], options["sharding"]
        self._earlier_steps = 0
        self._converts = options["restored_dtype"] == "other"
        if salt and self._converts:
            other = {"float32": "float16"}
            tables = [{**table, "dtype": other.get(table["dtype"], "float32")} for table in tables]
        if salt and options["restored_sharding"] != "same":
            sharding = options["restored_sharding"]
        self._model = Recommender(tables, options, salt)
        self._root = distribute(self._model, sharding, options, self.size)
        is_left_out = options["extras"] == "frozen-left-out"
        self._find_weights()
        is_ignored = sharding.startswith("fsdp") and options.get("fsdp") == "ignored-heads"
        self._unsynced = [x for x in self._heads if x.requires_grad and is_ignored]
        self._optimizers = make_optimizers(self._model, model["optimizer"], options, salt)
        self._schedulers = {
            f"scheduler{index}": torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.75)
            for index, optimizer in enumerate(self._optimizers)
            if options["learning_rate"] == "schedule"
        }
        has_random = options["untrained_state"] == "some"
        generator = torch.Generator().manual_seed(salt) if has_random else None
        self._progress = Progress(_STEPS_OF_A_SALT * salt, generator)
        how = StateDictOptions(
            flatten_optimizer_state_dict=options.get("state") == "flattened",
            cpu_offload=options.get("state") == "offloaded",
            ignore_frozen_params=is_left_out,
            strict=not is_left_out,
        )
        others = {"progress": self._progress, **self._schedulers}
        self._cursor = Cursor(salt) if options["extras"] == "objects" else None
        others |= {"cursor": self._cursor} if self._cursor else {}
        is_plain = options.get("state") == "plain"
        state = JobState(self._root, self._optimizers, others, None if is_plain else how)
        self._checkpoints = TorchCheckpoints(state, options, self._writers)

    def age(self, steps: int, saves: int) -> None:
        self._progress.steps = self._earlier_steps = steps
        for scheduler in self._schedulers.values():
            scheduler.last_epoch = steps

    def build_slots(self) -> None:
        for weight in *self._tables.values(), *self._heads:
            weight.grad = torch.zeros_like(weight) if weight.requires_grad else None
        for optimizer in self._optimizers:
            optimizer.step()
            optimizer.zero_grad()
            for state in optimizer.state.values():
                for name, value in leaves(state):
                    value.add_(_STEPS_OF_A_SALT * self._salt if name == "step" else self._salt / 64)

    def insert(self, table: str, keys: list[Any], rows: bytes) -> None:
        first, column, tensor = local_block(self._tables[table])
        if (block := bits(tensor)).size:
            values = np.frombuffer(rows, block.dtype).reshape(-1, self._tables[table].shape[1])
            own = values[:, column : column + block.shape[1]].tobytes()
            block[:] = with_rows(block, range(first, first + len(block)), keys, own)

    def train(self, batch: dict[str, list[Any]]) -> None:
        if self._options["idle_tables"] == "no-gradient":
            batch = {name: batch[name] for name, keys in self._peers.merge(batch).items() if keys}
        self._backward(batch)
        for each in *self._optimizers, *self._schedulers.values():
            each.step()
        self._progress.steps += 1
        self._count_earlier_steps()
        if generator := self._progress.generator:
            self._model.average.lerp_(torch.rand(3, generator=generator), 0.5)
        for each in filter(None, [self._model.statistics, self._cursor]):
            each.update()
        if self._options["saved_after"] != "step":
            self._zero_gradients()

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        self._before_saving()
        self._checkpoints.save(path := self.next_checkpoint(prefix, save_path, keep), save_path)
        return path

    def save_while_training(
        self, prefix: str, save_path: str, keep: int, batch: dict[str, list[Any]]
    ) -> str:
        self._before_saving()
        self._checkpoints.save(prefix, save_path, lambda: self.train(batch))
        return prefix

    def next_checkpoint(self, prefix: str, save_path: str, keep: int) -> str:
        return f"{prefix}.pt" if save_path == "full" else prefix

    def restore(self, checkpoint: str, save_path: str) -> None:
        if self._options["restored_after"] == "evaluation":
            self._evaluate()
        elif self._options["restored_after"] == "backward":  # A dry run, or a step cut short.
            self._backward({name: [0] for name in self._tables})
        self._checkpoints.restore(checkpoint, save_path)

    def load(self, checkpoint: str, save_path: str, loader: str, tables: list[str]) -> None:
        towers = {f"towers.{name}.": self._model.towers[name] for name in tables}
        self._checkpoints.load_model(checkpoint, save_path, loader, towers)
        if loader == "meta-model":  # The load has put new weights in place of those without data.
            self._find_weights()

    def export(self) -> list[Shard]:
        tables, replicas = [], list(self._other_state())
        for name, weight in self._tables.items():
            tables.append(self._list(name, None, weight))
            for slot, value in self._state_of(weight).items():
                if value.ndim:
                    tables.append(self._list(name, slot, value))
                else:
                    replicas.append(_scalar(f"{name}.{slot}", value))
        for index, head in enumerate(self._heads):
            owner = f"head{index}" if head.requires_grad else f"head{index}_frozen"
            replicas.append(replica(owner, "weight", _gathered(head)))
            for slot, value in self._state_of(head).items():
                name = f"{owner}.{slot}"
                is_slot = bool(value.ndim)
                replicas.append(
                    replica(name, "dense-slot", _gathered(value))
                    if is_slot
                    else _scalar(name, value)
                )
        return [{"tables": tables, "replicas": replicas}]

    def lookup(self, table: str, keys: list[Any]) -> bytes:
        with torch.no_grad():
            rows = self._root({table: keys})[0][table]
        return bytes(self._comparable(rows).tobytes())

    def leave(self) -> None:
        dist.destroy_process_group()

    def _find_weights(self) -> None:
        """After a forward pass, FSDP2's modules hold gathered copies in place of these."""
        self._tables = {name: tower.table.weight for name, tower in self._model.towers.items()}
        # A weight that no checkpoint holds is not compared.
        is_left_out = self._options["extras"] == "frozen-left-out"
        self._heads = [x for x in self._model.heads if x.requires_grad or not is_left_out]

    def _backward(self, batch: dict[str, list[Any]]) -> None:
        self._zero_gradients()
        rows, heads = self._root(batch)
        loss = torch.zeros(())
        for name, head in zip(self._tables, heads):
            gradients = torch.tensor(slopes(batch.get(name, []), len(head)))
            loss += (head * gradients[:1]).sum()
            loss += (rows[name].float() * gradients).sum() if name in rows else 0
        loss.backward()
        for head in self._unsynced:
            dist.all_reduce(head.grad)

    def _count_earlier_steps(self) -> None:
        """An optimizer has nowhere to count them until its first step."""
        for state in (state for each in self._optimizers for state in each.state.values()):
            if "step" in state:
                state["step"] += self._earlier_steps
        self._earlier_steps = 0

    def _zero_gradients(self) -> None:
        for optimizer in self._optimizers:
            optimizer.zero_grad()

    def _evaluate(self) -> None:
        with torch.no_grad():
            self._root({name: [0] for name in self._tables})

    def _before_saving(self) -> None:
        if self._options["saved_after"] == "evaluation":
            self._evaluate()

    def _state_of(self, weight: Any) -> dict[str, Any]:
        return {k: v for each in self._optimizers for k, v in leaves(each.state.get(weight, {}))}

    def _other_state(self) -> Iterator[Replica]:
        yield replica("steps", "counter", self._progress.steps)
        groups = (group for optimizer in self._optimizers for group in optimizer.param_groups)
        for index, group in enumerate(groups):
            yield replica(f"lr{index}", "hyperparameter", group["lr"])
        for name, scheduler in self._schedulers.items():
            yield replica(f"{name}.last_epoch", "counter", scheduler.last_epoch)
        if self._model.statistics:
            for name, value in self._model.statistics.parts().items():
                yield replica(f"statistics.{name}", "weight", value)
        for name, value in self._cursor.parts().items() if self._cursor else ():
            yield replica(f"cursor.{name}", "hyperparameter", value)
        if generator := self._progress.generator:
            yield replica("average", "weight", self._model.average)
            yield replica("random state", "hyperparameter", generator.get_state())

    def _list(self, table: str, slot: str | None, tensor: Any) -> TableShard:
        first, column, block = local_block(tensor)
        blocks = [(first, column, self._comparable(block))] if block.numel() else []
        dtype = "float64" if self._converts else _dtype_of(tensor)
        return whole_rows(self._peers, table, slot, dtype, blocks)

    def _comparable(self, tensor: Any) -> Any:
        return widened(tensor.double().numpy()) if self._converts else bits(tensor)


def _gathered(tensor: Any) -> Any:
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach()


def _scalar(name: str, value: Any) -> Replica:
    role = "counter" if name.endswith(".step") else "dense-slot"
    value = _gathered(value)
    return {**replica(name, role, bits(value)), "dtype": _dtype_of(value)}


def _dtype_of(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")
