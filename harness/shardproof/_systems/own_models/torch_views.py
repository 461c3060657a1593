"""The state of a live PyTorch job as a snapshot, as a fingerprint, and as `verify` takes it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shardproof._rank.adapter import Replica, Shard, TableShard
from shardproof._rank.variables import Stored, store
from shardproof._state.digest import mix
from shardproof._systems.own_models import torch_state
from shardproof._systems.own_models.torch_state import Entry, Ranks, blocks, cells, is_tensor

_CELLS_AT_ONCE = 1 << 20


class Joined(NamedTuple):
    """An entry as all ranks hold it together."""

    entry: Entry  # Without its value.
    dtype: str
    array: Any  # This rank's own blocks stand in it, where other ranks hold the same ones.
    text: str | None  # Of a plain value.
    own_rows: list[int]  # Those that this rank is the first to hold, or holds another copy of.


def joined(found: Sequence[Entry], buffers_of_rank_0: bool = True) -> list[Joined]:
    """Every rank must call it, and gets all the state."""
    ranks, own = Ranks(), {entry.name: entry for entry in found}
    described = ranks.gather([entry._replace(value=None) for entry in found])
    results = []
    for name, entry in {each.name: each for rank in described for each in rank}.items():
        value = own[name].value if name in own else None
        mine = _described(value) if name in own else None
        copies = ranks.gather(mine)
        if entry.is_buffer and buffers_of_rank_0 and not torch_state.is_sharded(value):
            copies = copies[:1] * ranks.size
        results.append(_join(entry, copies, ranks.rank))
    return results


def shard_of(state: Sequence[Joined], tables: Sequence[str]) -> Shard:
    """This rank's part of a snapshot."""
    rows = {each.entry.name: each.array.shape[0] for each in state if each.entry.name in tables}
    listed: list[TableShard] = []
    replicas: list[Replica] = []
    for entry, dtype, array, _, own_rows in state:
        table = entry.owner or entry.name
        if table in rows and entry.role != "counter" and array.shape[:1] == (rows[table],):
            slot = entry.name.rpartition(".")[2] if entry.owner else None
            content = array[own_rows].tobytes()
            listed.append(
                {"table": table, "slot": slot, "dtype": dtype, "keys": own_rows, "rows": content}
            )
        else:
            replicas.append(
                {"name": entry.name, "role": entry.role, "dtype": dtype, "value": array.tobytes()}
            )
    return {"tables": listed, "replicas": replicas}


def shards_of_all_ranks(model: Any, optimizer: Any, scheduler: Any) -> list[Shard]:
    found = _required(model, optimizer, scheduler)
    return Ranks().gather(shard_of(joined(found), torch_state.table_names(model, found)))


def stored(state: Sequence[Joined], folder: str) -> list[Stored]:
    return [
        store(
            folder,
            entry.name,
            entry.role,
            entry.group,
            array,
            dtype=dtype,
            text=text,
            endings=entry.endings,
        )
        for entry, dtype, array, text, _ in state
        if entry.endings
    ]


def fingerprint_parts(model: Any, optimizer: Any, scheduler: Any) -> dict[str, str]:
    """A tensor's digest is a sum over its elements, so no rank needs more than its own blocks."""
    ranks = Ranks()
    own: dict[str, tuple[str, dict[tuple[int, ...], int]]] = {}
    for entry in _required(model, optimizer, scheduler):
        name, value = f"{entry.role} {entry.name}", entry.value
        if not is_tensor(value):
            own[name] = torch_state.text_of(value), {}
        elif entry.role == "counter" and not torch_state.is_sharded(value):
            own[name] = repr(value.tolist()), {}
        elif entry.is_buffer and not torch_state.is_sharded(value):
            digest = sum(_digest(each, tuple(value.shape)) for each in blocks(value))
            own[f"buffer {entry.name}"] = f"{digest % 2**64:016x}", {}
        else:
            digests = {x.start: _digest(x, tuple(value.shape)) for x in blocks(value)}
            own[name] = f"{torch_state.dtype_name(value)} {list(value.shape)}", digests
    parts, everyone = {}, ranks.gather(own)
    for name in sorted({name for each in everyone for name in each}):
        held = [each[name] for each in everyone if name in each]
        # Copies of one block count once, unless they differ.
        copies = {pair for _, digests in held for pair in digests.items()}
        total = f", {sum(digest for _, digest in copies) % 2**64:016x}" * bool(copies)
        parts[name] = " or ".join(sorted({words for words, _ in held})) + total
    return parts


def _required(model: Any, optimizer: Any, scheduler: Any) -> list[Entry]:
    if found := torch_state.entries(model, optimizer, scheduler):
        return found
    raise ValueError("the model has no parameter and no buffer")


def _described(value: Any) -> tuple[str, tuple[int, ...], Any, str | None]:
    """Its dtype, its shape, this rank's blocks, and its text if it is no tensor."""
    if is_tensor(value):
        own = [(block.start, cells(block.tensor)) for block in blocks(value)]
        return torch_state.dtype_name(value), tuple(value.shape), own, None
    text, array = torch_state.text_of(value), np.asarray(value)
    if array.dtype.kind not in "bif":
        array = np.frombuffer(text.encode(), "u1")
    return array.dtype.name, array.shape, [((0,) * array.ndim, array)], text


def _join(entry: Entry, copies: list[Any], rank: int) -> Joined:
    dtype, shape, _, text = copies[rank] or next(filter(None, copies))
    held: list[Any] = [each[2] if each and each[1] == shape else [] for each in copies]
    pieces = [piece for each in reversed(held) for piece in each]
    usual = np.zeros(shape, pieces[0][1].dtype if pieces else "u1")
    first_holder = np.zeros(shape[:1], int)
    for number, own in reversed(list(enumerate(held))):
        for start, block in own:
            usual[_box(start, block)] = block
            if not any(start[1:]):
                first_holder[_box(start, block)[:1]] = number
    array = usual.copy()
    for start, block in held[rank]:
        array[_box(start, block)] = block
    differs = (array != usual).any(axis=tuple(range(1, len(shape))))
    return Joined(
        entry, dtype, array, text, np.flatnonzero((first_holder == rank) | differs).tolist()
    )


def _box(start: tuple[int, ...], block: Any) -> tuple[slice, ...]:
    return tuple(slice(first, first + size) for first, size in zip(start, block.shape))


def _digest(block: torch_state.Block, shape: tuple[int, ...]) -> int:
    tensor, total = block.tensor.reshape(block.tensor.shape or (1,)), 0
    step = max(1, _CELLS_AT_ONCE // tensor[0].numel())
    for first in range(0, len(tensor), step):
        words = cells(tensor[first : first + step])
        places = np.zeros((), "u8")  # Each element's place in the whole tensor.
        for axis, (start, size) in enumerate(zip(block.start or (0,), shape or (1,))):
            own = start + first * (not axis) + np.arange(words.shape[axis])
            places = places[..., None] * np.uint64(size) + own.astype("u8")
        words = words[..., None].view("u8") if words.dtype.kind == "V" else words[..., None]
        digests = mix(places)
        for word in np.moveaxis(words, -1, 0):
            digests = mix(digests ^ word.astype("u8"))
        total += int(digests.sum(dtype="u8"))
    return total
