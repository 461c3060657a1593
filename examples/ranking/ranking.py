"""A click-through model of production's weight, on TFRA and Horovod.

    mpirun -n 2 python ranking.py FOLDER

trains for a while, resuming from FOLDER if it holds a checkpoint, and saves there. Each table
reserves room for millions of rows, and so do Adam's two slots for it when the first step makes
them. That is why a rank needs about 5 GB. The first step also traces the model, and is slow.
"""

import sys
import time
from typing import Any, NamedTuple

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf
from checkpoints import has_checkpoint, restore, save
from tensorflow_recommenders_addons import dynamic_embedding as de

BATCH_SIZE = 128


class Table(NamedTuple):
    dim: int
    capacity: int
    features: dict[str, int]  # How many values each feature has.


TABLES = {
    "user": Table(16, 4_000_000, {"user_id": 10**8, "device_id": 10**8}),
    "item": Table(16, 4_000_000, {"item_id": 10**7, "last_item_id": 10**7}),
    "seller": Table(16, 4_000_000, {"seller_id": 10**6}),
    "search": Table(16, 4_000_000, {"query": 10**7}),
    "profile": Table(8, 4_000_000, {"age_group": 10, "city": 10**4, "language": 100}),
    "context": Table(8, 4_000_000, {"hour": 24, "page": 50, "position": 20}),
}
FEATURES = {name: size for table in TABLES.values() for name, size in table.features.items()}


def embed(name: str, table: Table, inputs: dict[str, Any]) -> Any:
    """The features of a table share one lookup. A key's top bits say which feature it is of."""
    keys = [inputs[feature] + (number << 48) for number, feature in enumerate(table.features)]
    saver = de.FileSystemSaver(proc_size=hvd.size(), proc_rank=hvd.rank())
    rows = de.keras.layers.HvdAllToAllEmbedding(
        name=name,
        embedding_size=table.dim,
        init_capacity=table.capacity,
        initializer=tf.keras.initializers.RandomNormal(stddev=0.1),
        devices=["/CPU:0"],
        kv_creator=de.CuckooHashTableCreator(saver=saver),
    )(tf.stack(keys, axis=1))
    return tf.reshape(rows, [-1, len(keys) * table.dim])


def build() -> Any:
    inputs = {name: tf.keras.Input((), dtype=tf.int64, name=name) for name in FEATURES}
    hidden = tf.concat([embed(name, table, inputs) for name, table in TABLES.items()], axis=1)
    for width in 512, 256, 128:
        hidden = tf.keras.layers.Dense(width, use_bias=False)(hidden)
        hidden = tf.keras.layers.ReLU()(tf.keras.layers.BatchNormalization()(hidden))
    model = tf.keras.Model(inputs, tf.keras.layers.Dense(1)(hidden))
    optimizer = de.DynamicEmbeddingOptimizer(tf.keras.optimizers.legacy.Adam(), synchronous=True)
    model.compile(optimizer, loss=tf.keras.losses.BinaryCrossentropy(from_logits=True))
    return model


def batch(rng: np.random.Generator) -> tuple[Any, Any]:
    features = {name: rng.zipf(1.2, BATCH_SIZE) % size for name, size in FEATURES.items()}
    clicks = (features["user_id"] + features["item_id"]) % 2
    return features, clicks.astype("float32")[:, None]


def main(folder: str) -> None:
    hvd.init()
    tf.keras.utils.set_random_seed(0)  # Every rank starts from the same dense weights.
    model = build()
    if has_checkpoint(folder):
        restore(model, folder)
    rng = np.random.default_rng([hvd.rank(), int(model.optimizer.iterations)])
    for step in range(10):
        started = time.monotonic()
        loss = model.train_on_batch(*batch(rng))
        if hvd.rank() == 0:
            print(f"step {step}: loss {loss:.3f} in {time.monotonic() - started:.1f} s", flush=True)
    save(model, folder)


if __name__ == "__main__":
    main(sys.argv[1])
