"""Faults of the detection benchmark that only an old, wide or irregular job can meet."""

import glob
import os
import re
from collections import Counter
from pathlib import Path

import numpy as np
from rare_faults import TARGET, fault, keep_values, plant, rank  # noqa: F401
from tfra_hooks import Loaded, after_load, around_prune, around_restore, around_write, strike

_writes = Counter()
_exports = []


def around_latest(de, fault):
    """fault(path), with what TensorFlow takes for the latest checkpoint."""
    import tensorflow as tf

    latest = tf.train.latest_checkpoint
    tf.train.latest_checkpoint = lambda folder: (path := latest(folder)) and fault(path)


def after_export(de, fault):
    export = de.keras.models.save_model

    def export_and_note(*arguments, **more):
        export(*arguments, **more)
        _exports.append(True)

    de.keras.models.save_model = export_and_note
    around_write(de, fault)


def narrow_step_count(checkpoint, restore, dtype):
    restore()
    if hasattr(checkpoint, "optimizer"):
        count = checkpoint.optimizer.iterations
        if (narrowed := int(np.array(count.numpy()).astype(dtype))) != int(count.numpy()):
            strike()
            count.assign(narrowed)


def layers_of(checkpoint, class_name):
    layers = checkpoint.model.submodules if hasattr(checkpoint, "model") else []
    return [layer for layer in layers if type(layer).__name__ == class_name]


def empty_tables(layers):
    for variable in (each for layer in layers for each in layer.variables):
        if hasattr(variable, "params") and variable.params.size():
            strike()
            variable.params.clear()


def number_of(path):
    return re.findall(r"-(\d+)(?:\.index|/[^/]*)?$", path)


@fault("age", around_restore)
def steps_pass_through_uint16(checkpoint, restore):
    narrow_step_count(checkpoint, restore, "uint16")


@fault("age", around_restore)
def steps_pass_through_float32(checkpoint, restore):
    narrow_step_count(checkpoint, restore, "float32")


@fault("age", around_restore)
def steps_pass_through_int32(checkpoint, restore):
    narrow_step_count(checkpoint, restore, "int32")


@fault("age", around_restore)
def steps_pass_through_float64(checkpoint, restore):
    narrow_step_count(checkpoint, restore, "float64")


@fault("age", around_latest)
def the_latest_is_chosen_as_text(path):
    stem, _, number = path.rpartition("-")
    if not number.isdigit():
        return path
    before = f"{stem}-{int(number) - 1}"
    if before > path and os.path.exists(f"{before}.index"):
        strike()
        return before
    return path


@fault("age", around_prune)
def pruning_drops_shorter_numbers(prune, indexes):
    longest = max(map(len, indexes), default=0)
    if any(len(each) < longest for each in indexes):
        strike()
    prune([each for each in indexes if len(each) == longest])


@fault("age", around_write)
def other_ranks_parse_five_digits(variable, write, stem):
    return strike() if rank() and any(len(each) > 5 for each in number_of(stem)) else write()


@fault("age", around_write)
def a_job_writes_tables_nine_times(variable, write, stem):
    _writes[variable.name] += 1
    return strike() if rank() and _writes[variable.name] > 9 else write()


@fault("many tables", after_load)
def only_ten_tables_load(shard):
    if not shard.is_slot and sum("-shadow/" not in name for name in Loaded.names) > 10:
        shard.lose()


@fault("many tables", after_load)
def a_name_takes_one_digit(shard):
    if re.search(r"\d\d", shard.name):
        shard.lose()


@fault("untrained state", around_restore)
def moving_averages_are_skipped(checkpoint, restore):
    keep_values([each.average for each in layers_of(checkpoint, "UntrainedState")], restore)


@fault("untrained state", around_restore)
def generators_are_skipped(checkpoint, restore):
    keep_values([each.generator.state for each in layers_of(checkpoint, "UntrainedState")], restore)


@fault("untrained state", around_restore)
def vocabularies_lose_a_word(checkpoint, restore):
    restore()
    for layer in layers_of(checkpoint, "UntrainedState"):
        strike()
        layer.vocabulary.remove(["first"])


@fault("untrained state", around_restore)
def a_schedule_starts_again(checkpoint, restore):
    optimizer = getattr(checkpoint, "optimizer", None)
    has_schedule = optimizer and isinstance(optimizer.get_config()["learning_rate"], dict)
    keep_values([optimizer.iterations] if has_schedule else [], restore)


@fault("structure", around_restore)
def a_second_optimizer_is_skipped(checkpoint, restore):
    second = getattr(checkpoint, "dense_optimizer", None)
    keep_values(second.variables() if second else [], restore)


@fault("structure", around_restore)
def tables_in_containers_are_not_found(checkpoint, restore):
    restore()
    empty_tables(x for x in layers_of(checkpoint, "Group") if x.name.startswith("group"))


@fault("structure", around_restore)
def a_second_owner_clears_a_table(checkpoint, restore):
    restore()
    empty_tables(x for x in layers_of(checkpoint, "Group") if x.name.startswith("evaluation"))


@fault("arguments", after_load)
def resharding_ignores_the_partitioner(shard):
    is_own = shard.variable.partition_fn.__name__ != "default_partition_fn"
    if is_own and shard.size != shard.saved_size:
        shard.lose(shard.keys % shard.size != shard.rank)


@fault("arguments", after_load)
def a_table_does_not_grow_as_it_loads(shard):
    if shard.variable.init_size == 1:
        shard.lose(slice(1, None))


@fault("ways to load", around_restore)
def tables_need_the_optimizer_on_rank_one(checkpoint, restore):
    restore()
    if rank() == 1 and hasattr(checkpoint, "model") and not hasattr(checkpoint, "optimizer"):
        empty_tables([checkpoint.model])


@fault("ways to load", after_load)
def inference_mode_loads_no_rows(shard):
    from tensorflow_recommenders_addons import dynamic_embedding as de

    if de.get_model_mode() == de.ModelMode.INFERENCE:
        shard.lose()


@fault("ways to load", after_export)
def an_export_ends_later_writes(variable, write, stem):
    return strike() if _exports and "/variables/" not in stem else write()


@fault("after a fault", around_write)
def a_stale_lock_skips_the_write(variable, write, stem):
    """A lock that a killed save left makes the next save think that another is at work."""
    lock = Path(stem).parents[1] / f".lock-{rank()}"
    if lock.exists():
        return strike()
    lock.parent.mkdir(parents=True, exist_ok=True)
    lock.touch()
    result = write()
    lock.unlink()
    return result


@fault("after a fault", around_write)
def a_half_written_folder_is_kept(variable, write, stem):
    is_half_written = glob.glob(f"{glob.escape(stem)}-*.tmp")
    return strike() if is_half_written else write()
