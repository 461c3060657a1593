"""Trains a TFRA table on Horovod, and saves it with DECheckpoint.

shardproof check-resume --steps 8 --ranks 2 -- \\
    mpirun -n {ranks} python tfra_horovod.py {dir} {steps}
"""

import os
import sys

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf
from tensorflow_recommenders_addons import dynamic_embedding as de


def build() -> tf.keras.Model:
    saver = de.FileSystemSaver(proc_size=hvd.size(), proc_rank=hvd.rank())
    table = de.keras.layers.HvdAllToAllEmbedding(
        name="user",
        embedding_size=4,
        # No checkpoint holds the state of a random initializer, so new rows start from a constant.
        initializer=tf.keras.initializers.Constant(0.1),
        devices=["/CPU:0"],
        kv_creator=de.CuckooHashTableCreator(saver=saver),
    )
    ids = tf.keras.Input((), dtype=tf.int64)
    model = tf.keras.Model(ids, tf.keras.layers.Dense(1)(table(ids)))
    optimizer = de.DynamicEmbeddingOptimizer(tf.keras.optimizers.legacy.Adam(), synchronous=True)
    model.compile(optimizer, loss="mse", run_eagerly=True)
    return model


def main(folder: str, steps: int) -> None:
    hvd.init()
    tf.keras.utils.set_random_seed(0)
    model = build()
    checkpoint = de.train.DECheckpoint(model=model, optimizer=model.optimizer)

    def train(step: int) -> None:
        users = np.random.default_rng([hvd.rank(), step]).integers(0, 40, 16)
        model.train_on_batch(users, (users % 2).astype("float32"))

    if latest := tf.train.latest_checkpoint(folder):
        checkpoint.restore(latest)
    for step in range(int(model.optimizer.iterations), steps):
        train(step)
    checkpoint.save(f"{folder}/ckpt")
    hvd.allreduce(tf.constant(0))  # Rank 0's save may return before the others have written.


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
