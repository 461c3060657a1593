"""Tables and dense weights, and their optimizers."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.distributed.tensor import DTensor, Partial

from shardproof._systems.torch.nested_optimizer import NestedMoments
from shardproof._systems.torch.optimizers import OPTIMIZERS
from shardproof.adapter import head_weights, initial_rows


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
        elif structure == "shared":
            self.output = nn.Sequential(embedding)

    @property
    def table(self) -> Any:
        return next(each for each in self.modules() if isinstance(each, EmbeddingTable))

    def forward(self, ids: Any) -> Any:
        return self.layers(ids)


class Statistics(nn.Module):  # type: ignore[misc]
    """It keeps its state in containers, and not in buffers."""

    def __init__(self, salt: int) -> None:
        super().__init__()
        totals = [torch.full([2], 1.0 + salt), torch.full([1], 2.0 + salt)]
        counts = OrderedDict(batches=[3 + salt], span=(salt, 4 + salt))
        self.state: Any = {"totals": totals, "counts": counts}

    def update(self) -> None:
        for total in self.state["totals"]:
            total.add_(0.25)
        self.state["counts"]["batches"][0] += 1

    def parts(self) -> dict[str, Any]:
        if not isinstance(self.state, dict):  # A load has put something else in its place.
            return {}
        totals = {f"total{index}": total for index, total in enumerate(self.state["totals"])}
        return {**totals, **{name: np.array(x) for name, x in self.state["counts"].items()}}

    def get_extra_state(self) -> Any:
        return self.state

    def set_extra_state(self, state: Any) -> None:
        self.state = state


class Recommender(nn.Module):  # type: ignore[misc]
    def __init__(self, tables: list[dict[str, Any]], options: dict[str, Any], salt: int) -> None:
        super().__init__()
        # It comes first, so that a walk over the model must go on past its extra state.
        self.statistics = Statistics(salt) if options["extras"] == "extra-state" else None
        self.towers = nn.ModuleDict(
            {x["name"]: Tower(x, at, salt, options["structure"]) for at, x in enumerate(tables)}
        )
        self.heads = nn.ParameterList(
            torch.tensor(head_weights(index, table["dim"], salt)[0].ravel())
            for index, table in enumerate(tables)
        )
        if options["untrained_state"] == "some":
            self.register_buffer("average", torch.full([3], 1.0 + salt))
            self.register_buffer("cache", torch.zeros(1), persistent=False)
        if options["extras"].startswith("frozen"):
            frozen = nn.Parameter(torch.arange(5.0) + 8 * salt, requires_grad=False)
            self.heads.append(frozen)

    def forward(self, batch: dict[str, list[int]]) -> Any:
        """Returns the rows of the tables in the batch, and the heads."""
        rows = {k: self.towers[k](torch.tensor(v, dtype=torch.int64)) for k, v in batch.items()}
        return rows, [_whole(head) + 0 for head in self.heads]


def make_optimizers(model: Recommender, name: str, options: dict[str, Any], salt: int) -> list[Any]:
    own_name, arguments = OPTIMIZERS.get(name, (None, {}))
    arrangement = options["optimizers"]
    if options["kernel"] == "fused":
        arguments = {**arguments, "fused": True}
    make = getattr(torch.optim, own_name) if own_name else NestedMoments
    rate, tables, heads = 0.05 / (1 + salt), [*model.towers.parameters()], [*model.heads]
    if arrangement == "two":
        return [make(tables, rate, **arguments), make(heads, rate / 2, **arguments)]
    groups = [{"params": tables}, {"params": heads, "lr": rate / 2}]
    groups += [{"params": [], "lr": rate / 4}] if arrangement == "empty-group" else []
    return [make(model.parameters() if arrangement == "one" else groups, rate, **arguments)]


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


def _whole(weight: Any) -> Any:
    """FSDP2 has gathered its weights by now. Each rank has a batch of its own."""
    if not isinstance(weight, DTensor):
        return weight
    return weight.full_tensor(grad_placements=[Partial()] * weight.device_mesh.ndim)
