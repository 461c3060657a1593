"""A Keras 3 model with a tower for each table."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np

from shardproof._systems.keras.optimizers import MORE_STATE, OPTIMIZERS
from shardproof.adapter import head_weights, initial_rows


def make_model(model: dict[str, Any], salt: int) -> Any:
    options = model["options"]
    structure, untrained = options["structure"], options["untrained_state"]
    inputs, outputs = [], []
    for index, table in enumerate(model["tables"]):
        embedding = keras.layers.Embedding(
            table["rows"],
            table["dim"],
            weights=initial_rows(table, index, salt),
            name=table["name"],
            dtype=table["dtype"],
        )
        inputs.append(ids := keras.Input((), dtype="int64", name=f"ids>{index}"))
        if untrained == "vocabulary":
            ids = _vocabulary(index, table["rows"], salt)(ids)
        for use in range(2 if "shared" in structure else 1):
            layers = [embedding, *_head(f"{index}.{use}", untrained, salt)]
            if "nested" in structure:
                inner = keras.Input((), dtype="int64")
                outputs.append(keras.Model(inner, _through(layers, inner))(ids))
            else:
                outputs.append(_through(layers, ids))
            layers[-1].set_weights(head_weights(2 * index + use, table["dim"], salt))
    made = keras.Model(inputs, outputs)
    optimizer = _make_optimizer(model["optimizer"], options, salt)
    made.compile(optimizer, loss="mse", jit_compile=False, auto_scale_loss=False)
    return made


def layers_of(model: Any) -> list[Any]:
    """Lists those with state of their own, each once."""
    found = []
    for layer in model.layers:
        found += layers_of(layer) if isinstance(layer, keras.Model) else [layer]
    return [layer for layer in dict.fromkeys(found) if layer.variables]


def inner_optimizer(optimizer: Any) -> Any:
    return getattr(optimizer, "inner_optimizer", optimizer)


def _vocabulary(index: int, rows: int, salt: int) -> Any:
    """Makes it as `adapt` would, from data that differs from job to job."""
    layer = keras.layers.IntegerLookup(num_oov_indices=0, name=f"vocabulary>{index}")
    layer.set_vocabulary(np.roll(np.arange(rows), salt + 1))
    return layer


def _head(name: str, untrained: str, salt: int) -> list[Any]:
    dense = keras.layers.Dense(1, name=f"head>{name}")
    if untrained == "random-state":
        return [keras.layers.Dropout(0.25, seed=1 + salt, name=f"dropout>{name}"), dense]
    if untrained != "statistics":
        return [dense]
    weights = ("gamma", "beta", "moving_mean", "moving_variance")
    salted = {f"{x}_initializer": keras.initializers.Constant(1 + salt / 8) for x in weights}
    return [keras.layers.BatchNormalization(name=f"norm>{name}", **salted), dense]


def _through(layers: list[Any], tensor: Any) -> Any:
    for layer in layers:
        tensor = layer(tensor)
    return tensor


def _make_optimizer(name: str, options: dict[str, Any], salt: int) -> Any:
    class_name, arguments = OPTIMIZERS[name]
    rate = 0.05 / (1 + salt)
    if options["learning_rate"] == "schedule":
        rate = keras.optimizers.schedules.PolynomialDecay(0.05, 1000, 0.01)
    more = MORE_STATE.get(options["optimizer_state"], {})
    optimizer = getattr(keras.optimizers, class_name)(rate, **arguments, **more)
    optimizer.variables[0].assign(700 * salt)  # The count of steps.
    if options["optimizer_state"] == "loss-scale":
        return keras.optimizers.LossScaleOptimizer(optimizer, 4.0, dynamic_growth_steps=2)
    return optimizer
