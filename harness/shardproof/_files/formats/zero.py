"""Puts the partitions of DeepSpeed's ZeRO back together, under the model's own names.

The optimizer trains flat vectors of float32, one for each group of weights, and its slots are cut
alike. `param_shapes` lists the weights of each vector in order. In stages 1 and 2 the whole vector
is cut into one run for each rank. In stage 3 each weight is, and a rank's vector holds its runs.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from shardproof._files.contents import Checkpoint
from shardproof._files.regions import StoredArray, joined_and_shaped
from shardproof._state.arrays import Damaged, DenseArray, Shape, checked_shape
from shardproof._state.compare import have_equal_cells
from shardproof._state.dtypes import cell_size

ByRank = dict[int, Checkpoint]
_SHAPE = re.compile(r"(?:param_shapes\.(\d+)|frozen_param_shapes)\.(.+)\.arguments\.0", re.S)
_VECTORS = re.compile(r"optimizer\.(?:single_partition_of_fp32_groups|fp32_flat_groups)\.(\d+)")
_SLOT = re.compile(r"optimizer\.state\.(\d+)\.([^.]+)")
_OPTIMIZER = re.compile(r"optimizer_state_dict\.((base_optimizer_state|optimizer_state_dict)\.)?")
_FRAGMENTS = "frozen_param_fragments."
# These say how the state was cut up, or have been used in joining it.
_SHARDING = re.compile(
    r"(optimizer|(frozen_)?param_shapes.*|buffer_names|shared_params.*|dp_world_size"
    r"|(optimizer\.)?universal_checkpoint_info.*|optimizer\.param_groups\.\d+\.params"
    r"|optimizer\.(partition_count|group_paddings|param_alignment_paddings|param_slice_mappings"
    r"|ds_zero_partition_groups).*)",
    re.S,
)


def joined_partitions(models: ByRank, optimizers: ByRank) -> Checkpoint | None:
    """Returns None for a kind that it does not know, such as one of a mixture of experts."""
    ranks = [_renamed(optimizers[rank], models.get(rank)) for rank in sorted(optimizers)]
    first, joined = ranks[0], Checkpoint("")
    shapes: defaultdict[str | None, dict[str, Shape]] = defaultdict(
        dict
    )  # None is for frozen ones.
    for match in filter(None, map(_SHAPE.fullmatch, first.values)):
        shapes[match[1]][match[2]] = checked_shape(first.value(match[0]))
    vectors = {x[1]: x[0] for x in map(_VECTORS.fullmatch, first.weights) if x}
    counts = first.value("optimizer.partition_count")
    is_even = not isinstance(counts, list) or len(set(counts)) == 1
    if not (vectors and is_even and vectors.keys() == shapes.keys() - {None}):
        return None
    is_stage_3 = any("fp32_flat_groups" in name for name in vectors.values())
    slots = [x for x in map(_SLOT.fullmatch, first.weights) if x and first.weights[x[0]].shape]
    with joined.noting_damage():
        for group, vector in vectors.items():
            paddings = first.value(f"optimizer.param_alignment_paddings.{group}")
            size = first.weights[vector].rows
            own = [x for x in slots if x[1] == group and first.weights[x[0]].rows >= size]
            targets = {vector: "{}"} | {x[0]: f"optimizer.state.{{}}.{x[2]}" for x in own}
            for source, target in targets.items():
                runs = [_taken(rank, source) for rank in ranks]
                for name, array in _cut(runs, shapes[group], is_stage_3, paddings):
                    joined.add(target.replace("{}", name), array)
        for name, shape in shapes[None].items() if is_stage_3 else ():
            runs = [_taken(rank, _FRAGMENTS + name) for rank in ranks]
            joined.add(*next(_cut(runs, {name: shape}, is_stage_3, None)))
    aliases = (x for x in first.values if x.startswith("shared_params."))
    joined.ties = {name.removeprefix("shared_params."): first.value(name) for name in aliases}
    _add_the_rest(ranks, is_stage_3, joined)
    return joined


def _renamed(optimizer: Checkpoint, model: Checkpoint | None) -> Checkpoint:
    """Returns both files of a rank as one."""
    both = Checkpoint("")
    for file in filter(None, [model, optimizer]):
        weights = {
            _OPTIMIZER.sub("optimizer.", k, 1) if file is optimizer else k: v
            for k, v in file.weights.items()
        }
        values = {
            _OPTIMIZER.sub("optimizer.", k, 1) if file is optimizer else k: v
            for k, v in file.values.items()
        }
        values = {k: v for k, v in values.items() if both.values.get(k) != v}
        holders = file.holders if file is model else {"optimizer."}
        both.include(replace(file, weights=weights, values=values, holders=holders))
    return both


def _taken(rank: Checkpoint, name: str) -> StoredArray:
    array = rank.weights.pop(name, None)
    if not isinstance(array, StoredArray) or len(array.shape) != 1 or array.strides:
        raise Damaged(f"a rank lacks its partition {name!r}")
    return array


def _cut(
    runs: list[StoredArray], shapes: dict[str, Shape], is_stage_3: bool, paddings: list[int] | None
) -> Iterator[tuple[str, DenseArray]]:
    """Takes each rank's vector. Whatever lies after a weight's last cell is padding."""
    start = 0
    for (name, shape), padding in zip(shapes.items(), paddings or [0] * len(shapes), strict=True):
        count = math.prod(shape)
        if is_stage_3:
            share = -(-count // len(runs))
            sizes = (min(share, count - share * rank) for rank in range(len(runs)))
            own = [_part(run, start, start + size) for run, size in zip(runs, sizes, strict=True)]
            start += share
        else:
            own, first = [], 0
            for run in runs:
                own.append(_part(run, start - first, start + count - first))
                first += run.rows
            start += count + padding
        yield name, joined_and_shaped(name, own, shape)


def _part(run: StoredArray, start: int, stop: int) -> StoredArray:
    start, stop = (min(max(0, each), run.rows) for each in (start, max(start, stop)))
    width = cell_size(run.dtype)
    return StoredArray(
        run.dtype, (stop - start,), run.region.part(start * width, (stop - start) * width)
    )


def _add_the_rest(ranks: list[Checkpoint], is_stage_3: bool, joined: Checkpoint) -> None:
    """Of a later rank, it adds only what differs from the first."""
    first, trained = ranks[0], {*joined.weights, *joined.ties}
    originals = dict(first.weights)
    for number, rank in enumerate(ranks):
        weights = {}
        for name, array in rank.weights.items():
            own = name.removeprefix("module.")
            is_a_copy = number and name in originals and have_equal_cells(originals[name], array)
            # Stage 3 saves the module with empty weights, and the others with its working copy.
            if not (is_a_copy or (is_stage_3 and own in trained and not array.size)):
                weights[name if own in trained else own] = array
        values = {k: v for k, v in rank.values.items() if not _SHARDING.fullmatch(k)}
        values = {k: v for k, v in values.items() if not number or first.values.get(k) != v}
        joined.include(
            replace(rank, weights=weights, values=values), f"rank {number}/" if number else ""
        )
