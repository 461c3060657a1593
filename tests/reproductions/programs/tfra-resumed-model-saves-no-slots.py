"""Three jobs each resume, train a new id and save. The last should have Adam's state for all three.

Usage: TF_USE_LEGACY_KERAS=1 python THIS_FILE [--workaround], in an empty folder.
"""

import multiprocessing
import sys


def job(number):
    import tensorflow as tf
    from tensorflow_recommenders_addons import dynamic_embedding as de

    embedding = de.keras.layers.Embedding(1, initializer=tf.keras.initializers.Ones(), name="user")
    model = tf.keras.Sequential([tf.keras.Input((1,), dtype=tf.int64), embedding])
    model.compile(de.DynamicEmbeddingOptimizer(tf.keras.optimizers.Adam()), "mse")
    if "--workaround" in sys.argv:
        model.optimizer.build(model.trainable_variables)
    if number > 1:
        model.load_weights(f"save{number - 1}/variables/variables")
    model.fit([[number]], [[[0.0]]], verbose=0)
    model.save(f"save{number}", options=tf.saved_model.SaveOptions(namespace_whitelist=["TFRA"]))
    slots = embedding.params.get_slot_variables(model.optimizer)
    return [sorted(slot.export()[0].numpy().tolist()) for slot in slots]


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        _, second, third = pool.map(job, [1, 2, 3], chunksize=1)
    assert second == [[1, 2]] * 2, f"the first resume should keep both slots, but has {second}"
    if third != [[1, 2, 3]] * 2:
        print(f"BUG: after the second resume, Adam's slots have only the ids {third}.")
        sys.exit(1)
    print("The bug did not show.")
