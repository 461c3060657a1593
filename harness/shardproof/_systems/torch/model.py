"""Tables and dense weights, sharded by FSDP2 or held as DTensors, and their optimizers."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

from shardproof._systems.torch.optimizers import OPTIMIZERS
from shardproof.adapter import head_weights, initial_rows

_PLACEMENTS = {
    "rows": [Shard(0)],
    "columns": [Shard(1)],
    "grid": [Shard(0), Shard(1)],
    "replicated": [Replicate()],
}


class EmbeddingTable(nn.Embedding):  # type: ignore[misc]
    def forward(self, ids: Any) -> Any:
        return nn.functional.embedding(ids, _whole(self.weight))


class Tower(nn.Module):  # type: ignore[misc]
    """A table, and perhaps an output layer that shares its weight."""

    def __init__(self, table: dict[str, Any], index: int, salt: int, structure: str) -> None:
        super().__init__()
        rows = torch.tensor(initial_rows({**table, "dtype": "float64"}, index, salt))
        embedding = EmbeddingTable.from_pretrained(
            rows.to(getattr(torch, table["dtype"])), freeze=False
        )
        self.layers = (
            nn.Sequential(nn.Sequential(embedding)) if structure == "nested" else embedding
        )
        if structure == "tied":
            self.output = nn.Linear(table["dim"], table["rows"], bias=False)
            self.output.weight = embedding.weight

    @property
    def table(self) -> Any:
        return next(each for each in self.modules() if isinstance(each, EmbeddingTable))

    def forward(self, ids: Any) -> Any:
        return self.layers(ids)


class Recommender(nn.Module):  # type: ignore[misc]
    def __init__(self, tables: list[dict[str, Any]], options: dict[str, Any], salt: int) -> None:
        super().__init__()
        self.towers = nn.ModuleDict(
            {x["name"]: Tower(x, at, salt, options["structure"]) for at, x in enumerate(tables)}
        )
        self.heads = nn.ParameterList(
            torch.tensor(head_weights(index, table["dim"], salt)[0].ravel())
            for index, table in enumerate(tables)
        )
        if options["untrained_state"] == "some":
            self.register_buffer("average", torch.full([3], 1.0 + salt))

    def forward(self, batch: dict[str, list[int]]) -> Any:
        """Returns the rows of the tables in the batch, and the heads."""
        rows = {k: self.towers[k](torch.tensor(v, dtype=torch.int64)) for k, v in batch.items()}
        return rows, [_whole(head) + 0 for head in self.heads]


def shard(model: Recommender, sharding: str, size: int) -> None:
    rows = 2 if size % 2 == 0 else 1
    shape = (rows, size // rows) if sharding in ("fsdp-hybrid", "grid") else (size,)
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=("outer", "inner")[-len(shape) :])
    if sharding in _PLACEMENTS:
        _distribute(model, mesh, _PLACEMENTS[sharding])
        return

    def by_columns(weight: Any) -> Any:
        """FSDP2 cuts only the first dimension unevenly."""
        return Shard(1 if weight.ndim == 2 and weight.shape[1] % size == 0 else 0)

    place = by_columns if sharding == "fsdp-columns" else None
    for module in *model.towers.values(), model:
        fully_shard(module, mesh=mesh, shard_placement_fn=place)
        # An average over 3 ranks would round differently from one over 2.
        module.set_gradient_divide_factor(1.0)
        module.set_force_sum_reduction_for_comms(True)


def make_optimizers(model: Recommender, name: str, arrangement: str, salt: int) -> list[Any]:
    own_name, arguments = OPTIMIZERS[name]
    make = getattr(torch.optim, own_name)
    rate, tables, heads = 0.05 / (1 + salt), [*model.towers.parameters()], [*model.heads]
    if arrangement == "two":
        return [make(tables, rate, **arguments), make(heads, rate / 2, **arguments)]
    groups = [{"params": tables}, {"params": heads, "lr": rate / 2}]
    return [make(groups if arrangement == "two-groups" else model.parameters(), rate, **arguments)]


def local_block(tensor: Any) -> tuple[int, int, Any]:
    """This rank's part of a table or slot, after its first row and column."""
    start = [0, 0]
    if not isinstance(tensor, DTensor):
        return 0, 0, tensor.detach()
    mesh = tensor.device_mesh
    for count, number, placement in zip(mesh.shape, mesh.get_coordinate(), tensor.placements):
        if placement.is_shard():  # It is cut as by torch.chunk.
            start[placement.dim] = number * -(-tensor.shape[placement.dim] // count)
    return start[0], start[1], tensor.detach().to_local()


def bits(tensor: Any) -> Any:
    """Returns a NumPy array that shares its memory. NumPy has no bfloat16."""
    return np.asarray(tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor)


def _distribute(model: Recommender, mesh: Any, placements: list[Any]) -> None:
    for tower in model.towers.values():
        weight = nn.Parameter(distribute_tensor(tower.table.weight.detach(), mesh, placements))
        for layer in tower.modules():
            if hasattr(layer, "weight"):
                layer.weight = weight
    for index, head in enumerate(model.heads):
        model.heads[index] = nn.Parameter(distribute_tensor(head.detach(), mesh))


def _whole(weight: Any) -> Any:
    """FSDP2 has gathered its weights by now. Each rank has a batch of its own."""
    if not isinstance(weight, DTensor):
        return weight
    return weight.full_tensor(grad_placements=[Partial()] * weight.device_mesh.ndim)
