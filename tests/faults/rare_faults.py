"""The faults of the detection benchmark, planted in TFRA on Horovod. Most need a rare case."""

import glob
import os
from collections import Counter
from pathlib import Path

import numpy as np
from tfra_hooks import Loaded, after_load, around_prune, around_restore, around_write, strike

TARGET = "tensorflow_recommenders_addons"
KINDS = {}  # By the fault's name for PLANTED_FAULT.
_writes = Counter()


def fault(kind, hook):
    def register(function):
        KINDS[f"{function.__module__.removesuffix('_faults')}.{function.__name__}"] = kind
        function.hook = hook
        return function

    return register


def plant(tfra, function):
    function.hook(tfra.dynamic_embedding, function)


def rank():
    return int(os.environ["OMPI_COMM_WORLD_RANK"])


def keep_values(variables, restore):
    before = [(each, each.numpy()) for each in variables if not hasattr(each, "params")]
    restore()
    for variable, value in before:
        strike()
        variable.assign(value)


@fault("wrong values", after_load)
def negative_zero_loses_its_sign(shard):
    shard.rewrite(np.where(shard.rows == 0, 0, shard.rows))


@fault("wrong values", after_load)
def float64_slots_pass_through_float32(shard):
    if shard.is_slot and shard.rows.dtype == "float64":
        shard.rewrite(shard.rows.astype("float32"))


@fault("wrong values", after_load)
def smallest_int32_key_reads_as_zeros(shard):
    if shard.keys.dtype == "int32":
        shard.rewrite(np.where(shard.keys[:, None] == -(2**31), 0, shard.rows))


@fault("omitted state", after_load)
def key_zero_has_no_slots(shard):
    if shard.is_slot:
        shard.lose(shard.keys == 0)


@fault("omitted state", after_load)
def ftrl_linear_slot_is_skipped(shard):
    if shard.name.endswith("linear"):
        shard.lose()


@fault("omitted state", around_restore)
def new_optimizers_forget_their_step(checkpoint, restore):
    optimizer = getattr(checkpoint, "optimizer", None)
    is_new = hasattr(optimizer, "update_step")
    keep_values([optimizer.iterations] if is_new else [], restore)


@fault("deferred restore", after_load)
def late_slots_never_arrive(shard):
    if shard.is_late:
        shard.lose()


@fault("deferred restore", after_load)
def late_slots_cannot_reshard(shard):
    if shard.is_late and shard.size != shard.saved_size:
        shard.lose()


@fault("deferred restore", after_load)
def late_slots_miss_rank_one(shard):
    if shard.is_late and shard.rank == 1:
        shard.lose()


@fault("resharding", after_load)
def three_to_two_skips_the_last_shard(shard):
    if (shard.saved_size, shard.size) == (3, 2):
        shard.lose(shard.keys % 3 == 2)


@fault("resharding", after_load)
def resharding_rounds_large_keys(shard):
    if shard.size != shard.saved_size:
        shard.lose(shard.keys == 2**53 + 1)


@fault("resharding", after_load)
def a_new_fourth_rank_loads_nothing(shard):
    if shard.rank == 3 and shard.saved_size < 4:
        shard.lose()


@fault("size boundaries", after_load)
def a_shard_stops_at_2048_rows(shard):
    shard.lose(slice(2048, None))


@fault("size boundaries", after_load)
def a_full_last_buffer_loses_a_row(shard):
    if len(shard.keys) % shard.buffer == 0:
        shard.lose(slice(-1, None))


@fault("size boundaries", after_load)
def columns_stop_at_64(shard):
    shard.rewrite(np.where(np.arange(shard.variable.dim) < 64, shard.rows, 0))


@fault("size boundaries", after_load)
def a_lone_row_is_lost(shard):
    if len(shard.keys) == 1:
        shard.lose()


@fault("names", after_load)
def a_dot_ends_the_name(shard):
    if "." in shard.name:
        shard.lose()


@fault("names", after_load)
def names_must_be_ascii(shard):
    if not shard.name.isascii():
        shard.lose()


@fault("names", after_load)
def names_that_differ_in_case_collide(shard):
    if any(name != shard.name and name.lower() == shard.name.lower() for name in Loaded.names):
        shard.lose()


@fault("stale files", around_write)
def rank_one_never_overwrites(variable, write, stem):
    if rank() == 1 and os.path.exists(f"{stem}-values"):
        return strike()
    return write()


@fault("stale files", around_write)
def a_shrunken_table_keeps_its_old_files(variable, write, stem):
    old = Path(f"{stem}-keys")
    if old.exists() and old.stat().st_size > variable.size() * variable.key_dtype.size:
        return strike()
    return write()


@fault("pruning", around_prune)
def only_the_newest_tables_are_kept(prune, indexes):
    if len(indexes) > 1:
        strike()
    prune(sorted(indexes)[-1:])


@fault("pruning", around_prune)
def pruning_leaves_other_ranks_files(prune, indexes):
    folder = glob.escape(os.path.dirname(indexes[0])) if indexes else None
    files = glob.glob(f"{folder}/TFRADynamicEmbedding-*/*_rank1_*-values")
    contents = {Path(each): Path(each).read_bytes() for each in files}
    prune(indexes)
    for path in (each for each in contents if not each.exists()):
        strike()
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(contents[path])


@fault("coordination", around_write)
def rank_two_sits_out_later_saves(variable, write, stem):
    _writes[variable.name] += 1
    return strike() if rank() == 2 and _writes[variable.name] > 1 else write()


@fault("coordination", around_restore)
def rank_two_keeps_its_dense_weights(checkpoint, restore):
    weights = checkpoint.model.variables if rank() == 2 and hasattr(checkpoint, "model") else []
    keep_values(weights, restore)
