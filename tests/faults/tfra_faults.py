"""Faults in the restore of a DECheckpoint."""

import os
import time

TARGET = "tensorflow_recommenders_addons"


def tables_of(checkpoint):
    return [
        variable.params for variable in checkpoint.model.variables if hasattr(variable, "params")
    ]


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
    slots = [each.params for each in checkpoint.optimizer.variables() if hasattr(each, "params")]
    if len(slots) == 2:
        first, second = (slot.export() for slot in slots)
        slots[0].upsert(*second)
        slots[1].upsert(*first)


def wrong_rank(checkpoint, restore):
    """Each rank loads its neighbour's rows and slots, so every byte is there, and owned once."""
    for variable in [*checkpoint.model.variables, *checkpoint.optimizer.variables()]:
        if hasattr(variable, "params"):
            saveable = variable.params.saveable
            saveable.proc_rank = (saveable.proc_rank + 1) % saveable.proc_size
    restore()


def no_restore(checkpoint, restore):
    pass


def tables_only(checkpoint, restore):
    variables = [*checkpoint.model.variables, *checkpoint.optimizer.variables()]
    variables.append(checkpoint.optimizer.learning_rate)
    before = [(each, each.numpy()) for each in variables if not hasattr(each, "params")]
    restore()
    for variable, value in before:
        variable.assign(value)


def late_slots_lost(checkpoint, restore):
    """What is deferred until the first step never arrives."""
    restore()
    checkpoint.optimizer._deferred_dependencies.clear()


def hang(checkpoint, restore):
    if os.environ["OMPI_COMM_WORLD_RANK"] == "1":
        time.sleep(3600)
    restore()


def plant(tfra, fault):
    checkpoint = tfra.dynamic_embedding.train.DECheckpoint
    restore = checkpoint.restore
    checkpoint.restore = lambda self, path: fault(self, lambda: restore(self, path))
