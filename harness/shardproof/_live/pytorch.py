"""Reads all state of a live PyTorch model, optimizer and scheduler, however it is sharded."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist

from shardproof._live import old_fingerprints
from shardproof._live.job import LivePart, whole_array
from shardproof._live.python_values import PythonValues
from shardproof._live.torch_tensors import array_of, is_sharded, is_tensor
from shardproof._rank.adapter import Replica, Shard, TableShard
from shardproof._state.arrays import DenseArray
from shardproof._state.exchange import handed, joined
from shardproof._state.state import Address, Part, Variable
from shardproof._state.trees import Leaf

_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_checkpoint_wrapped_module)\.")
_TABLE_OF_TORCHREC = re.compile(r"(.*\.)?(embedding_bags|embeddings)\.[^.]+\.weight")
Leaves = Callable[[str, Any], Iterator[Leaf]]  # Lists what a value of that name holds.


class HeldValue(NamedTuple):
    role: str
    name: str
    value: Any  # A tensor, a NumPy array, a plain value, or a list of plain values.
    text: str | None  # Of a plain value or a list.
    group: str  # Which object holds it.
    endings: tuple[str, ...] = ()  # Of its name in a checkpoint. None holds it if there are none.
    owner: str | None = None  # Of a slot: its weight.
    is_buffer: bool = False

    @classmethod
    def of(cls, leaf: Leaf, role: str, name: str, group: str, **others: Any) -> HeldValue:
        is_usual = is_tensor(leaf.value) or isinstance(
            leaf.value, (type(None), int, float, str, list)
        )
        role = role if is_usual and not leaf.is_in_an_object else "other"
        return cls(role, name, leaf.value, leaf.text, group, **others)

    @property
    def part(self) -> Part:
        return Part(self.role, self.name)

    @property
    def is_local(self) -> bool:
        """Whether ranks may each keep their own, of which a checkpoint holds one."""
        return self.is_buffer and not is_sharded(self.value)


class TorchModel:
    """It works in the job's default process group, or in this process alone."""

    def __init__(self, model: Any, optimizer: Any, scheduler: Any) -> None:
        if has_flat_weights(model):
            raise TypeError(
                "the first FSDP is not supported, since it flattens weights; use fully_shard"
            )
        self._model = unwrapped(model)
        self._optimizers, self._schedulers = listed(optimizer), listed(scheduler)
        is_joined = dist.is_available() and dist.is_initialized()
        self.rank: int = dist.get_rank() if is_joined else 0
        self.size: int = dist.get_world_size() if is_joined else 1

    def gather(self, value: Any) -> list[Any]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def values(self, leaves: Leaves | None = None) -> list[HeldValue]:
        """A rank that holds no part of a TorchRec table may lack the values of its slots."""
        known = {id(x) for x in (*self._model.modules(), *self._optimizers, *self._schedulers)}
        leaves = leaves or PythonValues(is_tensor, lambda x: id(x) in known).leaves
        found = list(of_model(self._model, leaves, self._model.state_dict()))
        for number, each in enumerate(self._optimizers, 1):
            label = f"optimizer {number}: " if number > 1 else ""
            found += of_optimizer(self._model.named_parameters(), each, label, leaves)
        for number, each in enumerate(self._schedulers, 1):
            found += of_scheduler(
                each, f"scheduler {number}" if number > 1 else "scheduler", leaves
            )
        if not found:
            raise ValueError("the model has no parameter and no buffer")
        # The keys 1 and "1" give one name, and two things must never share a name.
        uses: Counter[str] = Counter()
        for at, each in enumerate(found):
            uses[each.name] += 1
            if (count := uses[each.name]) > 1:
                endings = tuple(f"{ending}#{count}" for ending in each.endings)
                found[at] = each._replace(name=f"{each.name}#{count}", endings=endings)
        return found

    def parts(self) -> Iterator[LivePart]:
        for each in self.values():
            contents = Variable.of(_as_array(each) if each.text is None else each.text)
            yield LivePart(each.part, contents, "any" if each.is_local else "same")

    def addresses(self) -> dict[Part, Address]:
        saved = (each for each in self.values() if each.endings)
        return {each.part: {"group": each.group, "endings": list(each.endings)} for each in saved}

    def embeddings(self) -> list[str]:
        """Returns the names of their weights."""
        own = embedding_names(self._model)
        weights = (x for x in self.values() if x.role == "weight" and len(x.value.shape) == 2)
        return [x.name for x in weights if x.name in own or _TABLE_OF_TORCHREC.fullmatch(x.name)]

    def whole(
        self, values: Sequence[HeldValue], has_trained: bool = False
    ) -> dict[Part, tuple[DenseArray, DenseArray]]:
        """Gathers these values, and returns this rank's copy of each and the first rank's.

        Training gives each rank buffers of its own, so after it all take rank 0's.
        """
        wanted = (x for x in values if not (self.rank and has_trained and x.is_local))
        state = joined(self.gather([handed(x.part, Variable.of(_as_array(x))) for x in wanted]))
        variables: dict[Part, Any] = state.parts
        return {k: (dict(v.by_rank).get(self.rank, v.value), v.value) for k, v in variables.items()}

    def shard(self, has_trained: bool, as_tables: Sequence[str]) -> Shard:
        """Lists this rank's state as an adapter does, with the weights `as_tables` row by row."""
        values, shard = self.values(), Shard(tables=[], replicas=[])
        owners = dict(x for own in self.gather([(x.part, x.owner) for x in values]) for x in own)
        copies = self.whole(values, has_trained)
        heights = {x.name: own.shape[:1] for x, (own, _) in copies.items() if x.name in as_tables}
        for part, (own, usual) in copies.items():
            table = owners[part] or part.name
            if part.role in ("weight", "dense-slot") and heights.get(table) == own.shape[:1]:
                slot = part.name.rpartition(".")[2] if owners[part] else None
                shard["tables"].append(_own_rows(table, slot, own, usual, self.rank))
            else:
                copy = Replica(name=part.name, role=part.role, dtype=own.dtype, value=own.tobytes())
                shard["replicas"].append(copy)
        return shard

    def for_a_snapshot(self) -> tuple[Shard, list[Any]]:
        return self.shard(True, self.embeddings()), []

    def old_summaries(self) -> dict[str, str]:
        values = self.values(lambda name, x: old_fingerprints.torch_leaves(name, x, is_tensor))
        return old_fingerprints.of_torch(
            self, [(x, _as_array(x), is_sharded(x.value)) for x in values]
        )


def is_distributed(model: Any) -> bool:
    wrappers = ("DistributedDataParallel", "DistributedModelParallel")
    is_wrapped = any(x.__name__ in wrappers for each in model.modules() for x in type(each).__mro__)
    return (
        is_wrapped or type(model).__name__ in wrappers or any(map(is_sharded, model.parameters()))
    )


def _as_array(held: HeldValue) -> DenseArray:
    """A plain value becomes an array of its numbers if it has only those, or else of its text."""
    if is_tensor(held.value):
        return array_of(held.value)
    array = np.asarray(held.value)
    if held.text is not None and array.dtype.kind not in "bif":
        array = np.frombuffer(held.text.encode(errors="backslashreplace"), "u1")
    return whole_array(array)


def _own_rows(
    table: str, slot: str | None, own: DenseArray, usual: DenseArray, rank: int
) -> TableShard:
    """A row is listed by the first rank that holds its start, and by any whose copy differs."""
    here, elsewhere = (
        np.frombuffer(x.tobytes(), "u1").reshape(x.rows, x.size // max(1, x.rows))
        for x in (own, usual)
    )
    is_listed = (here != elsewhere).any(axis=1)
    for piece in usual.pieces:
        if piece.rank == rank and not any(piece.start[1:]):
            is_listed[piece.start[0] : piece.stop[0]] = True
    keys, rows = np.flatnonzero(is_listed).tolist(), here[is_listed].tobytes()
    return {"table": table, "slot": slot, "dtype": own.dtype, "keys": keys, "rows": rows}


def embedding_names(model: Any) -> set[str]:
    """Returns the names that the weights of its embedding tables have, if they are there."""
    kinds = torch.nn.Embedding, torch.nn.EmbeddingBag
    names = {f"{name}.weight" for name, each in model.named_modules() if isinstance(each, kinds)}
    names |= {name for name, _ in model.named_parameters() if _TABLE_OF_TORCHREC.fullmatch(name)}
    return {_clean(name.lstrip(".")) for name in names}


def has_flat_weights(model: Any) -> bool:
    return any(type(each).__name__ == "FullyShardedDataParallel" for each in model.modules())


def unwrapped(model: Any) -> Any:
    model = getattr(model, "_orig_mod", model)
    wrappers = torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel
    return unwrapped(model.module) if isinstance(model, wrappers) else model


def of_model(model: Any, leaves: Leaves, state: Mapping[str, Any]) -> Iterator[HeldValue]:
    saved = {_clean(name): value for name, value in state.items()}
    # A module that was compiled by itself has its wrapper's name in a checkpoint.
    wrapped = {_clean(name): name for name in state if _clean(name) != name}
    buffers = {_clean(name): value for name, value in model.named_buffers()}
    names: dict[int, list[str]] = {}  # Tied weights have several.
    for name, weight in model.named_parameters(remove_duplicate=False):
        names.setdefault(id(weight), []).append(_clean(name))
        if not torch.nn.parameter.is_lazy(weight) and weight.numel():
            saved.setdefault(_clean(name), weight)
    aliases = {name: tuple(each) for each in names.values() for name in each}
    for leaf in (leaf for item in saved.items() for leaf in leaves(*item)):
        name = leaf.name
        own = aliases.get(name, (name,))
        role = "weight" if is_tensor(leaf.value) else "hyperparameter"
        if name == own[0]:
            endings = (*own, *(wrapped[each] for each in own if each in wrapped))
            yield HeldValue.of(
                leaf, role, name, "model", endings=endings, is_buffer=name in buffers
            )
    # A buffer that is not persistent should follow from the rest, so a restore must not change it.
    for name in (each for each in buffers if each not in saved):
        yield HeldValue("hyperparameter", name, buffers[name], None, "model", is_buffer=True)


def weights_of(optimizer: Any) -> list[Any]:
    """ZeRO 3 takes its weights out of the groups between steps, and leaves their slots."""
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    return weights or [each for each in optimizer.state if is_tensor(each)]


def of_optimizer(
    named: Iterable[tuple[str, Any]], optimizer: Any, label: str, leaves: Leaves
) -> Iterator[HeldValue]:
    """`named` are the model's weights, with their names."""
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError(f"the optimizer must be PyTorch's, not a {type(optimizer).__name__}")
    # TorchRec's optimizers know their weights by name, and group them as the plan shards them.
    keyed = getattr(optimizer, "params", None)
    names = {id(weight): _clean(name) for name, weight in (keyed.items() if keyed else named)}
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
            for at, weight in enumerate(weights_of(optimizer))
        ]
    for owner, by_place, state in states:
        for leaf in leaves("", state):
            role = "counter" if leaf.name == "step" else "dense-slot"
            endings = tuple(f"{each}.{leaf.name}" for each in (owner, *by_place))
            name, holder = f"{label}{owner}.{leaf.name}", f"{label}optimizer"
            yield HeldValue.of(leaf, role, name, holder, endings=endings, owner=owner)
    yield from of_groups(optimizer, names, label, leaves)


def of_groups(
    optimizer: Any, names: Mapping[int, str], label: str, leaves: Leaves
) -> Iterator[HeldValue]:
    """`names` are those of its weights, by their ids."""
    keyed = getattr(optimizer, "params", None)
    for number, group in enumerate(optimizer.param_groups):
        own = (
            sorted(names[id(x)] for x in group["params"] if id(x) in names and x.shape[0])
            if keyed
            else []
        )
        settings = {k: v for k, v in group.items() if k not in ("params", "param_names")}
        # DCP can flatten an optimizer's state, which gives each weight a copy of its group.
        flat = [f"param_groups.{names[id(x)]}" for x in group["params"][:1] if id(x) in names]
        for place in own if keyed else [f"param_groups.{number}"]:
            for leaf in leaves("", settings):
                endings = () if keyed else tuple(f"{x}.{leaf.name}" for x in (place, *flat))
                name, holder = f"{label}{place}.{leaf.name}", f"{label}parameter groups"
                yield HeldValue.of(leaf, "hyperparameter", name, holder, endings=endings)


def of_scheduler(scheduler: Any, group: str, leaves: Leaves) -> Iterator[HeldValue]:
    if not hasattr(scheduler, "state_dict"):
        raise TypeError(
            f"the scheduler must have a state_dict, which a {type(scheduler).__name__} lacks"
        )
    for leaf in leaves("", scheduler.state_dict()):
        role = "counter" if leaf.name == "last_epoch" else "hyperparameter"
        yield HeldValue.of(leaf, role, f"{group}.{leaf.name}", group, endings=(leaf.name,))


def listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, (list, tuple)) else [value]


def _clean(name: str) -> str:
    return _WRAPPERS.sub("", name)
