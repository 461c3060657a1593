"""Finds the pieces of a PyTorch tensor that this rank holds, be it plain, a DTensor or sharded."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from shardproof._state.arrays import Box, DenseArray, Piece
from shardproof._state.dtypes import cell_type


class Block(NamedTuple):
    start: tuple[int, ...]
    tensor: Any  # It shares its memory with the live one.


def is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def is_sharded(tensor: Any) -> bool:
    return hasattr(tensor, "local_shards") or hasattr(tensor, "device_mesh")


def blocks(tensor: Any) -> list[Block]:
    """Returns the parts of the tensor that this rank holds."""
    if hasattr(tensor, "local_shards"):
        found = [Block(tuple(x.metadata.shard_offsets), x.tensor) for x in tensor.local_shards()]
    elif hasattr(tensor, "device_mesh"):
        found = _blocks_of_dtensor(tensor)
    else:
        found = [Block((0,) * tensor.ndim, tensor.to_dense())]
    return [Block(start, each.detach()) for start, each in found if each.numel()]


def cells(tensor: Any) -> Any:
    """Returns a local tensor's bits in an array of its shape. NumPy lacks some of the dtypes."""
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu").copy_(tensor.reshape(-1))
    return _as_cells(flat.view(torch.uint8).numpy(), tensor)


def _as_cells(content: Any, tensor: Any) -> Any:
    return content.view(cell_type(tensor.element_size())).reshape(tensor.shape)


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def array_of(tensor: Any) -> DenseArray:
    """Returns the pieces that this rank holds, which are copied only as they are read."""
    pieces = [
        Piece(start, tuple(own.shape), "", partial(_cells_in, own)) for start, own in blocks(tensor)
    ]
    return DenseArray(dtype_name(tensor), tuple(tensor.shape), pieces, tuple(tensor.shape))


def _cells_in(tensor: Any, box: Box) -> Any:
    """The result may share the tensor's memory, so it must be used before the next step."""
    wanted = tensor[box]
    if not (wanted.is_cpu and wanted.ndim and wanted.stride(-1) == 1 and wanted.is_contiguous()):
        return cells(wanted)
    # `Tensor.numpy` would forbid resizing the storage from then on, which FSDP does.
    return _as_cells(np.from_dlpack(wanted.reshape(-1).view(torch.uint8)), wanted)


def _blocks_of_dtensor(tensor: Any) -> list[Block]:
    local, mesh = tensor.to_local(), tensor.device_mesh
    if hasattr(local, "local_offsets"):  # TorchRec can put several shards into one DTensor.
        return list(map(Block, map(tuple, local.local_offsets()), local.local_shards()))
    start, sizes = [0] * tensor.ndim, list(tensor.shape)
    for axis, (place, at) in enumerate(zip(tensor.placements, mesh.get_coordinate() or ())):
        if type(place).__name__ not in ("Shard", "Replicate"):
            whole = tensor.full_tensor()  # Only PyTorch knows how to join these.
            return [Block((0,) * whole.ndim, whole)]
        if place.is_shard():  # As torch.chunk cuts it.
            step = -(-sizes[place.dim] // mesh.size(axis))
            start[place.dim] += min(at * step, sizes[place.dim])
            sizes[place.dim] = max(0, min(step, sizes[place.dim] - at * step))
    return [Block(tuple(start), local)]
