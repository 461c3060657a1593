"""Saves with `{loss}` in the name, on ranks whose losses differ, and loads rank 0's folder.

Usage: TF_USE_LEGACY_KERAS=1 mpirun -n 2 python THIS_FILE [--workaround], in an empty folder.
"""

import sys
from pathlib import Path

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf
from tensorflow_recommenders_addons import dynamic_embedding as de

hvd.init()
saver = de.FileSystemSaver(proc_size=hvd.size(), proc_rank=hvd.rank())
embedding = de.keras.layers.HvdAllToAllEmbedding(
    embedding_size=1,
    initializer=tf.keras.initializers.Ones(),
    kv_creator=de.CuckooHashTableCreator(saver=saver),
    name="user",
)
model = tf.keras.Sequential([tf.keras.Input((1,), dtype=tf.int64), embedding])
model.compile(de.DynamicEmbeddingOptimizer(tf.keras.optimizers.SGD(), synchronous=True), "mse")

name = "epoch{epoch}" if "--workaround" in sys.argv else "epoch{epoch}-loss{loss:.4f}"
options = tf.saved_model.SaveOptions(namespace_whitelist=["TFRA"])
callback = de.keras.callbacks.ModelCheckpoint(f"saves/{name}", options=options)
ids, labels = np.arange(8).reshape(8, 1), np.full((8, 1, 1), 2.0 + hvd.rank())
model.fit(ids, labels, callbacks=[callback], verbose=0)


def rows_of_all_ranks():
    return sum(hvd.allgather_object(int(embedding.params.size())))


saved = rows_of_all_ranks()
embedding.params.clear()
(index,) = Path("saves").glob("*/variables/variables.index")
model.load_weights(str(index.with_suffix("")))
restored = rows_of_all_ranks()

if hvd.rank() == 0:
    if restored != saved:
        folders = sorted(each.name for each in Path("saves").iterdir())
        print(f"BUG: {restored} of {saved} rows came back, and the save is spread over {folders}.")
        sys.exit(1)
    print("The bug did not show.")
