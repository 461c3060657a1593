"""A job in Keras 2, or in Keras 3 on any backend. It takes a folder and habits."""

import importlib.util
import sys
from pathlib import Path

import numpy as np
from results import note_result

folder, habits = Path(sys.argv[1]), set(sys.argv[2:])
# Since TensorFlow 2.16, Keras 2 is a package of its own.
is_apart = "keras-2" in habits and importlib.util.find_spec("tf_keras")
keras = importlib.import_module("tf_keras" if is_apart else "keras")
if not hasattr(keras, "optimizers") or not hasattr(keras.optimizers, "Adam"):  # It is Keras 2.8.
    keras = importlib.import_module("tensorflow").keras
keras.utils.set_random_seed(0)
items = np.arange(48) % 20
clicks = (items % 3).astype("float32")
layers = [keras.Input((), dtype="int32"), keras.layers.Embedding(20, 4)]
layers += [keras.layers.Dropout(0.5)] if "dropout" in habits else []
model = keras.Sequential([*layers, keras.layers.BatchNormalization(), keras.layers.Dense(1)])
legacy = keras.optimizers.legacy if "legacy" in habits else keras.optimizers
model.compile(legacy.Adam(0.01), "mse", run_eagerly="eager" in habits)
saved = sorted(folder.glob("*.keras"))
if "backup" in habits:
    saver = keras.callbacks.BackupAndRestore(str(folder / "backup"))
else:
    saver = keras.callbacks.ModelCheckpoint(str(folder / "{epoch}.keras"))
if saved and "forgets-slots" in habits:
    model.set_weights(keras.models.load_model(saved[-1]).get_weights())
elif saved:
    model = keras.models.load_model(saved[-1])
model.fit(
    items,
    clicks,
    batch_size=16,
    epochs=4,
    initial_epoch=len(saved),
    shuffle="shuffles" in habits,
    callbacks=[saver],
    verbose=0,
)
note_result(model.get_weights())
