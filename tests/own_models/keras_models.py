"""A plain Keras model. With OWN_FAULT, its restore loses a slot."""

import os

import keras


def build():
    layers = [keras.layers.Embedding(9, 4), keras.layers.Dropout(0.5), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input([], dtype="int32"), *layers])
    model.compile("adam", "mse")
    return model


def batch(rng):
    return rng.integers(9, size=6), rng.random([6, 1])


def save(model, folder):
    model.save(f"{folder}/model.keras")


def restore(model, folder):
    model.load_weights(f"{folder}/model.keras")
    if os.environ.get("OWN_FAULT"):
        model.optimizer.variables[-1].assign(model.optimizer.variables[-1] * 0)
