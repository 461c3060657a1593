"""Faults in the restore of a DECheckpoint."""

import os
import time
from types import SimpleNamespace

TARGET = "tensorflow_recommenders_addons"


def model_of(checkpoint):
    """However it was handed to the checkpoint."""
    if hasattr(checkpoint, "models"):
        return checkpoint.models[0]
    return checkpoint.model if hasattr(checkpoint, "model") else checkpoint.root


def optimizer_of(checkpoint):
    if hasattr(checkpoint, "optimizers"):
        return checkpoint.optimizers[0]
    return getattr(checkpoint, "optimizer", None) or model_of(checkpoint).optimizer


def slots_of(checkpoint):
    """A job that only evaluates has no optimizer."""
    has_optimizer = getattr(checkpoint, "optimizers", True) and optimizer_of(checkpoint)
    return optimizer_of(checkpoint).variables() if has_optimizer else []


def tables_of(checkpoint):
    return [each.params for each in model_of(checkpoint).variables if hasattr(each, "params")]


def lost_row(checkpoint, restore):
    restore()
    for table in tables_of(checkpoint):
        table.remove(table.export()[0][:1])


def flipped_bit(checkpoint, restore):
    restore()
    for table in tables_of(checkpoint):
        keys, rows = table.export()
        row = rows.numpy()[:1]
        row.view("uint8")[:, 0] ^= 1
        table.upsert(keys[:1], row)


def swapped_slots(checkpoint, restore):
    restore()
    by_table = {}
    for each in slots_of(checkpoint):
        if hasattr(each, "params"):
            by_table.setdefault(each.params.name.partition("-shadow/")[0], []).append(each.params)
    for slots in (each for each in by_table.values() if len(each) == 2):
        first, second = (slot.export() for slot in slots)
        slots[0].upsert(*second)
        slots[1].upsert(*first)


def wrong_rank(checkpoint, restore):
    """Each rank loads its neighbour's rows and slots, so every byte is there, and owned once."""
    for variable in [*model_of(checkpoint).variables, *slots_of(checkpoint)]:
        if hasattr(variable, "params"):
            saveable = variable.params.saveable
            saveable.proc_rank = (saveable.proc_rank + 1) % saveable.proc_size
    restore()


def no_restore(checkpoint, restore):
    pass


def tables_only(checkpoint, restore):
    variables = [*model_of(checkpoint).variables, *optimizer_of(checkpoint).variables()]
    variables.append(optimizer_of(checkpoint).learning_rate)
    before = [(each, each.numpy()) for each in variables if not hasattr(each, "params")]
    restore()
    for variable, value in before:
        variable.assign(value)


def late_slots_lost(checkpoint, restore):
    """What is deferred until the first step never arrives."""
    restore()
    optimizer_of(checkpoint)._deferred_dependencies.clear()


def hang(checkpoint, restore):
    if os.environ["OMPI_COMM_WORLD_RANK"] == "1":
        time.sleep(3600)
    restore()


def plant(tfra, fault):
    checkpoint = tfra.dynamic_embedding.train.DECheckpoint
    restore = checkpoint.restore

    def restore_wrongly(self, path):
        fault(self, lambda: restore(self, path))
        return SimpleNamespace(expect_partial=lambda: None)

    checkpoint.restore = restore_wrongly
