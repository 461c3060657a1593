"""Finds all state of a live PyTorch model, optimizer and scheduler, however it is sharded."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist

_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_checkpoint_wrapped_module)\.")
_PLAIN = (type(None), bool, int, float, str)
_TABLE_OF_TORCHREC = re.compile(r"(.*\.)?(embedding_bags|embeddings)\.[^.]+\.weight")


class Entry(NamedTuple):
    role: str  # As in a snapshot.
    name: str
    value: Any  # A tensor, or a plain value.
    group: str  # Which object holds it.
    endings: tuple[str, ...] = ()  # Of its name in a checkpoint. None holds it if there are none.
    owner: str | None = None  # Of a slot: its weight.
    is_buffer: bool = False  # Ranks may each keep their own, of which a checkpoint holds one.


class Block(NamedTuple):
    start: tuple[int, ...]
    tensor: Any  # It shares its memory with the live one.


class Ranks:
    """The job's default process group, or this process alone."""

    def __init__(self) -> None:
        is_joined = dist.is_available() and dist.is_initialized()
        self.rank: int = dist.get_rank() if is_joined else 0
        self.size: int = dist.get_world_size() if is_joined else 1

    def gather(self, value: Any) -> list[Any]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values


def entries(model: Any, optimizer: Any, scheduler: Any) -> list[Entry]:
    """A rank that holds no part of a TorchRec table may lack the entries of its slots."""
    model = _unwrapped(model)
    found = list(_of_model(model))
    for number, each in enumerate(listed(optimizer)):
        if not isinstance(each, torch.optim.Optimizer):
            raise TypeError(f"the optimizer must be PyTorch's, not a {type(each).__name__}")
        found += _of_optimizer(model, each, f"optimizer {number + 1}: " * bool(number))
    for number, each in enumerate(listed(scheduler)):
        if not hasattr(each, "state_dict"):
            raise TypeError(
                f"the scheduler must have a state_dict, which a {type(each).__name__} lacks"
            )
        group = "scheduler" + f" {number + 1}" * bool(number)
        for name, value in _flattened("", each.state_dict()):
            role = "counter" if name == "last_epoch" else "hyperparameter"
            found.append(Entry(role, f"{group}.{name}", value, group, (name,)))
    return found


def table_names(model: Any, found: list[Entry]) -> list[str]:
    kinds = torch.nn.Embedding, torch.nn.EmbeddingBag
    modules = _unwrapped(model).named_modules()
    own = {
        _clean(f"{name}.weight".lstrip(".")) for name, each in modules if isinstance(each, kinds)
    }
    names = (
        x.name for x in found if x.role == "weight" and len(getattr(x.value, "shape", ())) == 2
    )
    return [name for name in names if name in own or _TABLE_OF_TORCHREC.fullmatch(name)]


def is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def is_sharded(tensor: Any) -> bool:
    return hasattr(tensor, "local_shards") or hasattr(tensor, "device_mesh")


def is_distributed(model: Any) -> bool:
    wrappers = ("DistributedDataParallel", "DistributedModelParallel")
    is_wrapped = any(x.__name__ in wrappers for each in model.modules() for x in type(each).__mro__)
    return (
        is_wrapped or type(model).__name__ in wrappers or any(map(is_sharded, model.parameters()))
    )


def blocks(tensor: Any) -> list[Block]:
    """The parts of the tensor that this rank holds."""
    if hasattr(tensor, "local_shards"):
        found = [Block(tuple(x.metadata.shard_offsets), x.tensor) for x in tensor.local_shards()]
    elif hasattr(tensor, "device_mesh"):
        found = _blocks_of_dtensor(tensor)
    else:
        found = [Block((0,) * tensor.ndim, tensor.to_dense())]
    return [Block(start, each.detach()) for start, each in found if each.numel()]


def cells(tensor: Any) -> Any:
    """A local tensor's bytes, as a NumPy array of its shape. NumPy lacks some of the dtypes."""
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.reshape(-1))
    width = tensor.element_size()
    return (
        flat.view(torch.uint8)
        .numpy()
        .view(f"u{width}" if width <= 8 else "V16")
        .reshape(tensor.shape)
    )


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def text_of(value: Any) -> str:
    return f"[{', '.join(map(repr, value))}]" if isinstance(value, (list, tuple)) else repr(value)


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


def _unwrapped(model: Any) -> Any:
    if any(type(each).__name__ == "FullyShardedDataParallel" for each in model.modules()):
        raise TypeError(
            "the first FSDP is not supported, since it flattens weights; use fully_shard"
        )
    model = getattr(model, "_orig_mod", model)
    wrappers = torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel
    return _unwrapped(model.module) if isinstance(model, wrappers) else model


def _of_model(model: Any) -> Iterator[Entry]:
    saved = {_clean(name): value for name, value in model.state_dict().items()}
    buffers = {_clean(name): value for name, value in model.named_buffers()}
    names: dict[int, list[str]] = {}  # Tied weights have several.
    for name, weight in model.named_parameters(remove_duplicate=False):
        names.setdefault(id(weight), []).append(_clean(name))
        if weight.numel():
            saved.setdefault(_clean(name), weight)
    aliases = {name: tuple(each) for each in names.values() for name in each}
    for name, value in (pair for item in saved.items() for pair in _flattened(*item)):
        own = aliases.get(name, (name,))
        role = "weight" if is_tensor(value) else "hyperparameter"
        if name == own[0]:
            yield Entry(role, name, value, "model", own, is_buffer=name in buffers)
    # A buffer that is not persistent should follow from the rest, so a restore must not change it.
    for name in (each for each in buffers if each not in saved):
        yield Entry("hyperparameter", name, buffers[name], "model", is_buffer=True)


def _of_optimizer(model: Any, optimizer: Any, label: str) -> Iterator[Entry]:
    # TorchRec's optimizers know their weights by name, and group them as the plan shards them.
    keyed = getattr(optimizer, "params", None)
    named = keyed.items() if keyed else model.named_parameters()
    names = {id(weight): _clean(name) for name, weight in named}
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    states: list[tuple[str, tuple[str, ...], Any]]
    if keyed:
        states = [(_clean(k), (), v) for k, v in optimizer.state_dict()["state"].items()]
    else:
        states = [
            (
                names.get(id(weight), f"parameter {at}"),
                (f"state.{at}",),
                optimizer.state.get(weight, {}),
            )
            for at, weight in enumerate(weights)
        ]
    for owner, by_place, state in states:
        for slot, value in _flattened("", state):
            role = "counter" if slot == "step" else "dense-slot"
            endings = tuple(f"{each}.{slot}" for each in (owner, *by_place))
            yield Entry(role, f"{label}{owner}.{slot}", value, f"{label}optimizer", endings, owner)
    for number, group in enumerate(optimizer.param_groups):
        own = (
            sorted(names[id(x)] for x in group["params"] if id(x) in names and x.shape[0])
            if keyed
            else []
        )
        settings = {k: v for k, v in group.items() if k not in ("params", "param_names")}
        for place in own if keyed else [f"param_groups.{number}"]:
            for name, value in _flattened(place, settings):
                endings = () if keyed else (name,)
                yield Entry(
                    "hyperparameter", label + name, value, f"{label}parameter groups", endings
                )


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Tensors, plain values and lists of plain values. Code, such as a function, is no state."""
    value = value.item() if isinstance(value, np.generic) else value
    is_list = isinstance(value, (list, tuple))
    if is_tensor(value) or all(isinstance(x, _PLAIN) for x in (value if is_list else [value])):
        yield name, value
    elif is_list or isinstance(value, dict):
        for key, child in enumerate(value) if is_list else value.items():
            yield from _flattened(f"{name}.{key}" if name else str(key), child)


def listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, (list, tuple)) else [value]


def _clean(name: str) -> str:
    return _WRAPPERS.sub("", name)
