"""Spreads a model over the ranks, with FSDP2, DTensors or DDP, and wraps it."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from shardproof._systems.torch.model import Recommender

_PLACEMENTS = {
    "rows": [Shard(0)],
    "columns": [Shard(1)],
    "grid": [Shard(0), Shard(1)],
    "replicated": [Replicate()],
}
_RESHARDING = {
    "kept-gathered": {"reshard_after_forward": False},
    "always-resharded": {"reshard_after_forward": True},
}


def distribute(model: Recommender, sharding: str, options: dict[str, Any], size: int) -> Any:
    """Shards and wraps the model. Returns the outermost module, which a job calls and saves."""
    wrapper = options["wrapper"]
    for tower in model.towers.values():
        if wrapper == "checkpointed-layers":
            tower.layers = checkpoint_wrapper(tower.layers)
        elif wrapper == "compiled-layers":
            tower.layers = _compiled(tower.layers)
    if sharding == "ddp":
        root = _data_parallel(model)
    else:
        _shard(root := model, sharding, options.get("fsdp", "default"), size)
    return _compiled(root) if wrapper == "compiled" else root


def _compiled(module: Any) -> Any:
    """The wrapper changes the names of the state. Compiling itself would only take time."""
    torch.compiler.set_stance("force_eager")
    return torch.compile(module, backend="eager")


def _data_parallel(model: Recommender) -> Any:
    def add_up(_, bucket):  # type: ignore[no-untyped-def]  # DDP refuses annotations as strings.
        summing = dist.all_reduce(bucket.buffer(), async_op=True).get_future()
        return summing.then(lambda done: done.value()[0])

    # A copy of rank 0's buffers at each forward pass would hide a wrong restore on another rank.
    root = nn.parallel.DistributedDataParallel(
        model, forward_sync_buffers=False, find_unused_parameters=True
    )
    root.register_comm_hook(None, add_up)
    return root


def _shard(model: Recommender, sharding: str, fsdp: str, size: int) -> None:
    rows = 2 if size % 2 == 0 else 1
    shape = (rows, size // rows) if sharding in ("fsdp-hybrid", "grid") else (size,)
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=("outer", "inner")[-len(shape) :])
    if sharding in _PLACEMENTS:
        _make_dtensors(model, mesh, _PLACEMENTS[sharding])
        return

    def by_columns(weight: Any) -> Any:
        """FSDP2 cuts only the first dimension unevenly."""
        return Shard(1 if weight.ndim == 2 and weight.shape[1] % size == 0 else 0)

    place = by_columns if sharding == "fsdp-columns" else None
    for module in *model.towers.values(), model:
        settings: dict[str, Any] = _RESHARDING.get(fsdp, {})
        if module is model and fsdp == "mixed-precision":
            settings = {"mp_policy": MixedPrecisionPolicy(torch.bfloat16, torch.float32)}
        elif module is model and fsdp == "ignored-heads":
            settings = {"ignored_params": set(model.heads)}
        fully_shard(module, mesh=mesh, shard_placement_fn=place, **settings)
        # An average over 3 ranks would round differently from one over 2.
        module.set_gradient_divide_factor(1.0)
        module.set_force_sum_reduction_for_comms(True)


def _make_dtensors(model: Recommender, mesh: Any, placements: list[Any]) -> None:
    for tower in model.towers.values():
        weight = nn.Parameter(distribute_tensor(tower.table.weight.detach(), mesh, placements))
        for layer in tower.modules():
            if isinstance(layer, (nn.Embedding, nn.Linear)):
                layer.weight = weight
    for index, head in enumerate(model.heads):
        model.heads[index] = nn.Parameter(
            distribute_tensor(head.detach(), mesh), head.requires_grad
        )
