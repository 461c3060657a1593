"""A TFRA job whose state is the same on every machine, for files that releases have stored."""

import numpy as np
import tensorflow as tf
from tensorflow_recommenders_addons import dynamic_embedding as de


def build():
    ids = tf.keras.Input((), dtype=tf.int64)
    words = tf.keras.Input((), dtype=tf.string)
    tables = [
        de.keras.layers.Embedding(3, name="user", devices=["/CPU:0"] * 2),
        de.keras.layers.Embedding(2, key_dtype=tf.string, name="word", devices=["/CPU:0"]),
    ]
    rows = tf.keras.layers.Concatenate()([tables[0](ids), tables[1](words)])
    model = tf.keras.Model([ids, words], tf.keras.layers.Dense(1)(rows))
    optimizer = de.DynamicEmbeddingOptimizer(tf.keras.optimizers.legacy.Adam(0.25))
    model.compile(optimizer, "mse", run_eagerly=True)
    model.train_on_batch([np.array([-7, 2, 1 << 40]), np.array(["a", "é", "long" * 9])], np.ones(3))
    for number, variable in enumerate([*model.weights, *optimizer.variables()]):
        if params := getattr(variable, "params", None):
            keys = tf.constant(sorted(params.export()[0].numpy()), params.key_dtype)
            params.upsert(keys, np.arange(3 * params.dim, dtype="f4").reshape(3, -1) + number)
        elif variable.dtype == tf.float32:
            variable.assign(np.arange(np.prod(variable.shape)).reshape(variable.shape) + number)
    return (model,)


def change(model):
    model.get_layer("user").params.remove(tf.constant([2], tf.int64))
