"""Saves a table with tf.train.Checkpoint in a session, and restores it into a new graph.

Usage: python THIS_FILE [--workaround], in an empty folder.
"""

import os
import sys

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import tensorflow.compat.v1 as tf
from tensorflow_recommenders_addons import dynamic_embedding as de

tf.disable_eager_execution()


def new_table():
    saver = None if "--workaround" in sys.argv else de.FileSystemSaver()
    return de.get_variable("user", dim=1, kv_creator=de.CuckooHashTableCreator(saver=saver))


with tf.Graph().as_default(), tf.Session() as session:
    table = new_table()
    session.run(table.upsert(tf.constant([1, 2], "int64"), [[0.5], [1.5]]))
    path = tf.train.Checkpoint(table=table).write("checkpoints/ckpt", session)

with tf.Graph().as_default(), tf.Session() as session:
    table = new_table()
    tf.train.Checkpoint(table=table).restore(path).run_restore_ops(session)
    rows = session.run(table.size())

if rows != 2:
    print(f"BUG: {rows} of 2 rows came back.")
    sys.exit(1)
print("The bug did not show.")
