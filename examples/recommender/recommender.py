"""A two-tower recommender on TFRA and Horovod.

    mpirun -n 2 python recommender.py FOLDER

trains for a while, resuming from FOLDER if it holds a checkpoint, and saves there.
"""

import sys
from typing import Any

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf
from tensorflow_recommenders_addons import dynamic_embedding as de

BATCH_SIZE = 64


def tower(name: str, dim: int) -> Any:
    saver = de.FileSystemSaver(proc_size=hvd.size(), proc_rank=hvd.rank(), buffer_size=4096)
    table = de.keras.layers.HvdAllToAllEmbedding(
        name=name,
        embedding_size=dim,
        initializer=tf.keras.initializers.RandomNormal(stddev=0.1),
        devices=["/CPU:0"],
        kv_creator=de.CuckooHashTableCreator(saver=saver),
    )
    dense = [tf.keras.layers.Dense(16, activation="relu"), tf.keras.layers.Dense(8)]
    return tf.keras.Sequential([table, *dense], name=f"{name}_tower")


def build() -> Any:
    ids = {name: tf.keras.Input((), dtype=tf.int64, name=f"{name}_id") for name in ("user", "item")}
    vectors = [tower("user", 8)(ids["user"]), tower("item", 4)(ids["item"])]
    model = tf.keras.Model(ids, tf.keras.layers.Dot(axes=1)(vectors))
    optimizer = de.DynamicEmbeddingOptimizer(tf.keras.optimizers.legacy.Adam(), synchronous=True)
    model.compile(optimizer, loss=tf.keras.losses.BinaryCrossentropy(from_logits=True))
    return model


def batch(rng: np.random.Generator) -> tuple[Any, Any]:
    """A few users and items make most of the traffic. Their ids are 64-bit hashes."""
    users, items = rng.zipf(1.3, (2, BATCH_SIZE)).astype("uint64")
    clicks = ((users + items) % 2).astype("float32")[:, None]
    ids = {
        "user": users * np.uint64(0x9E3779B97F4A7C15),
        "item": items * np.uint64(0xD6E8FEB86659FD93),
    }
    return {name: hashed.view("int64") for name, hashed in ids.items()}, clicks


def checkpoint_of(model: Any) -> Any:
    return de.train.DECheckpoint(model=model, optimizer=model.optimizer)


def save(model: Any, folder: str) -> None:
    manager = tf.train.CheckpointManager(checkpoint_of(model), folder, max_to_keep=3)
    manager.save(checkpoint_number=int(model.optimizer.iterations))
    hvd.allreduce(tf.constant(0))  # Rank 0's save may return before the others have written.


def restore(model: Any, folder: str) -> None:
    latest = tf.train.latest_checkpoint(folder)
    if latest is None:
        raise FileNotFoundError(f"there is no checkpoint in {folder}")
    checkpoint_of(model).restore(latest)


def main(folder: str) -> None:
    hvd.init()
    tf.keras.utils.set_random_seed(0)  # Every rank starts from the same dense weights.
    model = build()
    if tf.train.latest_checkpoint(folder):
        restore(model, folder)
    rng = np.random.default_rng([hvd.rank(), int(model.optimizer.iterations)])
    model.fit((batch(rng) for _ in range(20)), verbose=2 if hvd.rank() == 0 else 0)
    save(model, folder)


if __name__ == "__main__":
    main(sys.argv[1])
