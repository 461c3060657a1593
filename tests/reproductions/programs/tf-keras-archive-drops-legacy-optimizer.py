"""Saves a model that has a legacy optimizer as a .keras file, and loads it.

Usage: python THIS_FILE [--workaround], in an empty folder.
"""

import sys

import numpy as np
import tf_keras as keras

model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile(keras.optimizers.legacy.Adam(), "mse")
model.train_on_batch(np.ones((1, 4)), np.ones((1, 1)))
path = "model.h5" if "--workaround" in sys.argv else "model.keras"
model.save(path)

expected, found = (x.optimizer.get_weights() for x in (model, keras.models.load_model(path)))
if len(found) != len(expected) or not all(map(np.array_equal, expected, found)):
    print(f"BUG: the optimizer had {len(expected)} variables, and now has {len(found)}.")
    sys.exit(1)
print("The bug did not show.")
