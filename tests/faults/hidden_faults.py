"""Faults in TFRA that hide from a checker that trusts the system, or behind a known finding."""

import os

import numpy as np

TARGET = "tensorflow_recommenders_addons"


def stuck_counter(de, tf):
    """Each numbered save takes the name of the one before."""
    save = de.train.DECheckpoint.save

    def save_as_the_first(checkpoint, prefix):
        checkpoint.save_counter.assign(0)
        return save(checkpoint, prefix)

    de.train.DECheckpoint.save = save_as_the_first


def zeros_after_a_rollback(de, tf):
    restore, write = de.train.DECheckpoint.restore, de.Variable.save_to_file_system
    state = {"has_saved": False, "has_rolled_back": False}

    def note_rollback(checkpoint, path):
        state["has_rolled_back"] = state["has_saved"]
        return restore(checkpoint, path)

    def write_zeros(variable, dirpath, *arguments, **more):
        state["has_saved"] = True
        result = write(variable, dirpath, *arguments, **more)
        for name in os.listdir(dirpath) if state["has_rolled_back"] else ():
            if name.endswith("-values"):
                np.zeros(os.path.getsize(f"{dirpath}/{name}"), "uint8").tofile(f"{dirpath}/{name}")
        return result

    de.train.DECheckpoint.restore, de.Variable.save_to_file_system = note_rollback, write_zeros


def deletes_the_record_first(de, tf):
    save = de.train.DECheckpoint.save

    def delete_and_save(checkpoint, prefix):
        if os.path.exists(record := os.path.join(os.path.dirname(prefix), "checkpoint")):
            os.remove(record)
        return save(checkpoint, prefix)

    de.train.DECheckpoint.save = delete_and_save


def late_slots_are_empty(de, tf):
    restore = de.train.DECheckpoint.restore

    def forget_the_rest(checkpoint, path):
        restore(checkpoint, path)
        checkpoint.optimizer._deferred_dependencies.clear()

    de.train.DECheckpoint.restore = forget_the_rest


def export_narrows(de, tf):
    export = de.CuckooHashTable.export

    def export_as_int32(table, *arguments, **more):
        keys, rows = export(table, *arguments, **more)
        return keys, tf.cast(tf.cast(rows, tf.int32), rows.dtype)

    de.CuckooHashTable.export = export_as_int32


def plant(tfra, fault):
    import tensorflow as tf

    fault(tfra.dynamic_embedding, tf)
