"""Summarises a live job as fingerprints of formats 1 and 2 did, since users have stored those.

Nothing here may change. Those formats have one digest for tables, one for PyTorch's tensors and
one for Keras's variables, and leave out any state but tensors and plain values.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from shardproof._live import tfra_tables
from shardproof._live.job import LiveJob
from shardproof._state.arrays import DenseArray, Piece, boxes_of
from shardproof._state.digest import mix, total
from shardproof._state.trees import Leaf

_BYTES_AT_ONCE = 1 << 18
_MISPLACED = "rows on the wrong rank"
_PLAIN = (type(None), bool, int, float, str)


def of_keras(
    job: LiveJob,
    tables: Sequence[tfra_tables.LiveTable],
    variables: Sequence[tuple[str, str, Any]],
    hyperparameters: Mapping[str, float],
) -> dict[str, str]:
    own: dict[str, Any] = {_MISPLACED: [0, 0]}  # A count and a digest to add up, or a text.
    for table in tables:
        count = digest = 0
        for device, (keys, rows) in enumerate(tfra_tables.shards_of(table)):
            count += len(keys)
            digest += int(_row_digests(keys, rows).sum(dtype="u8"))
            own[_MISPLACED][0] += len(
                tfra_tables.misplaced(table, device, keys, job.rank, job.size)
            )
        name = f"{'slot ' + table.slot + ' of ' if table.slot else ''}table {table.name}"
        own[name] = [count, digest] if table.is_sharded else f"{count} rows, {digest % 2**64:016x}"
    for role, name, variable in variables:
        is_local = job.rank and role == "weight" and not variable.trainable
        value = hashlib.sha256(variable.numpy().tobytes()).hexdigest()[:16]
        own[f"{role} {name}"] = "" if is_local else int(variable) if role == "counter" else value
    own |= {f"hyperparameter {name}": f"{x:.9g}" for name, x in hyperparameters.items()}
    parts, ranks = {}, job.gather(own)
    for name in sorted({name for each in ranks for name in each}):
        values = [each.get(name) for each in ranks]
        if all(isinstance(value, list) for value in values):
            count, digest = map(sum, zip(*values))
            parts[name] = f"{count} rows, {digest % 2**64:016x}"
        else:
            parts[name] = " or ".join(sorted({str(x) for x in values if x != ""}))
    return parts


def torch_leaves(name: str, value: Any, is_tensor: Callable[[Any], bool]) -> Iterator[Leaf]:
    value = value.item() if isinstance(value, np.generic) else value
    is_list = isinstance(value, (list, tuple))
    if is_tensor(value):
        yield Leaf(name, value, None, False)
    elif is_list and all(isinstance(each, _PLAIN) for each in value):
        yield Leaf(name, list(value), f"[{', '.join(map(repr, value))}]", False)
    elif isinstance(value, _PLAIN):
        yield Leaf(name, value, repr(value), False)
    elif is_list or isinstance(value, dict):
        for key, child in enumerate(value) if is_list else value.items():
            yield from torch_leaves(f"{name}.{key}" if name else str(key), child, is_tensor)


def of_torch(job: LiveJob, values: Sequence[tuple[Any, DenseArray, bool]]) -> dict[str, str]:
    """Takes each value with its array, and whether that is sharded."""
    own: dict[str, tuple[str, dict[tuple[int, ...], int]]] = {}
    for held, array, is_sharded in values:
        name = f"{held.role} {held.name}"
        if held.text is not None:
            own[name] = held.text, {}
        elif held.role == "counter" and not is_sharded:
            own[name] = repr(held.value.tolist()), {}
        else:
            digests = {piece.start: _tensor_digest(piece, array.shape) for piece in array.pieces}
            if held.is_local:
                own[f"buffer {held.name}"] = f"{total(digests.values()):016x}", {}
            else:
                own[name] = f"{array.dtype} {list(array.shape)}", digests
    parts, everyone = {}, job.gather(own)
    for name in sorted({name for each in everyone for name in each}):
        shares = [each[name] for each in everyone if name in each]
        copies = {pair for _, digests in shares for pair in digests.items()}
        digest = f", {total(digest for _, digest in copies):016x}" if copies else ""
        parts[name] = " or ".join(sorted({words for words, _ in shares})) + digest
    return parts


def _tensor_digest(piece: Piece, shape: tuple[int, ...]) -> int:
    result = 0
    for box in boxes_of(piece.shape, 8):
        places = np.zeros(1, "u8")  # Each element's place in the whole tensor.
        for start, own, size in zip(piece.start, box, shape):
            indexes = np.arange(start + own.start, start + own.stop, dtype="u8")
            places = (places[:, None] * np.uint64(size) + indexes).ravel()
        words, digests = piece.read(box).reshape(-1, 1), mix(places)
        for word in (words.view("u8") if words.dtype.kind == "V" else words).T:
            digests = mix(digests ^ word.astype("u8"))
        result += int(digests.sum(dtype="u8"))
    return result


def _row_digests(keys: Any, rows: Any) -> Any:
    digests = mix(_of_strings(keys) if keys.dtype == object else keys.astype("i8").view("u8"))
    if not len(keys):
        return digests
    cells = _of_strings(rows.ravel()) if rows.dtype == object else np.ascontiguousarray(rows)
    content = cells.reshape(len(keys), -1).view("u1")
    width = -(-content.shape[1] // 8)
    columns = mix(np.arange(width, dtype="u8"))
    step = max(1, _BYTES_AT_ONCE // max(1, 8 * width))
    for start in range(0, len(keys), step):
        words = np.pad(content[start : start + step], [(0, 0), (0, -content.shape[1] % 8)]).view(
            "u8"
        )
        digests[start : start + step] += mix(words ^ columns).sum(axis=1, dtype="u8")
    return mix(digests)


def _of_strings(strings: Any) -> Any:
    return np.frombuffer(b"".join(hashlib.sha256(each).digest()[:8] for each in strings), "u8")
