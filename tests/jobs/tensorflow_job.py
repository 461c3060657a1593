"""A TensorFlow loop, with a TFRA table on Horovod if asked. It takes a folder and habits."""

import os
import sys
from importlib.util import find_spec

if find_spec("tf_keras"):  # Since TensorFlow 2.16, Keras 2 is a package of its own.
    os.environ["TF_USE_LEGACY_KERAS"] = "1"

import numpy as np
import tensorflow as tf
from results import note_result

folder, habits = sys.argv[1], set(sys.argv[2:])
tf.keras.utils.set_random_seed(0)
optimizer, rank, size, saver = tf.keras.optimizers.legacy.Adam(0.01), 0, 1, tf.train.Checkpoint
if "tfra" in habits:
    import horovod.tensorflow as hvd
    from tensorflow_recommenders_addons import dynamic_embedding as de

    hvd.init()
    rank, size, saver = hvd.rank(), hvd.size(), de.train.DECheckpoint
    table = de.keras.layers.HvdAllToAllEmbedding(
        name="user",
        embedding_size=4,
        initializer=tf.keras.initializers.Constant(0.1),
        devices=["/CPU:0"],
        kv_creator=de.CuckooHashTableCreator(saver=de.FileSystemSaver(size, rank)),
    )
    optimizer = de.DynamicEmbeddingOptimizer(optimizer, synchronous=True)
else:
    table = tf.keras.layers.Embedding(40, 4)
model = tf.keras.Sequential([table, tf.keras.layers.Dense(1)])
model(tf.constant([0, 1], tf.int64))
scale, other = tf.Variable([1.0, 1.0]), tf.keras.optimizers.SGD(0.1, momentum=0.9)
step = tf.Variable(0)
saved = {"model": model, "step": step, "scale": scale, "other": other}
checkpoint = saver(**saved, **({} if "unsaved-slots" in habits else {"optimizer": optimizer}))
if latest := tf.train.latest_checkpoint(folder):
    checkpoint.restore(latest)
    if "forgets-rows" in habits and rank == 1:
        table.params.clear()


def train(users):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(users) * scale - 1) ** 2)
    *gradients, of_scale = tape.gradient(loss, [*model.trainable_variables, scale])
    optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
    if size == 1:
        other.apply_gradients([(of_scale, scale)])


train = train if "eager" in habits else tf.function(train)
while step < 7:
    train(tf.constant(np.random.default_rng([rank, int(step)]).integers(0, 40, 16)))
    if step.assign_add(1) % 2 == 0:
        checkpoint.save(f"{folder}/ckpt")
        if size > 1:
            hvd.allreduce(tf.constant(0))
if rank == 0:
    note_result([*model.layers[-1].get_weights(), scale])
