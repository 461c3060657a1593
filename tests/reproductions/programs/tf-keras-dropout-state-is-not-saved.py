"""Compares the step after a save with the same step in a new model that has loaded the save.

Usage: python THIS_FILE [--workaround] [--weights-only], in an empty folder.
"""

import sys

import numpy as np
import tf_keras as keras

if "--workaround" in sys.argv:
    keras.backend.experimental.enable_tf_random_generator()


def new_model():
    keras.utils.set_random_seed(0)
    layers = [keras.Input((32,)), keras.layers.Dropout(0.5, seed=1), keras.layers.Dense(1)]
    model = keras.Sequential(layers)
    model.compile("sgd", "mse")
    return model


def step(model):
    model.train_on_batch(np.ones((1, 32)), np.ones((1, 1)))
    return model.get_weights()[0]


first = new_model()
step(first)
save = first.save_weights if "--weights-only" in sys.argv else first.save
save("save")
expected = step(first)

resumed = new_model()
resumed.load_weights("save")
if differing := np.count_nonzero(step(resumed) != expected):
    print(f"BUG: {differing} of 32 weights differ after the first resumed step.")
    sys.exit(1)
print("The bug did not show.")
