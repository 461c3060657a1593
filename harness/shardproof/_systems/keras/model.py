"""A Keras 3 model with a tower for each table."""

from __future__ import annotations

from typing import Any

import keras

from shardproof.adapter import head_weights, initial_rows

# The default epsilon vanishes in float16, and Ftrl divides zero by zero without regularization.
_EPSILON = {"epsilon": 1e-3}
_OPTIMIZERS: dict[str, tuple[str, dict[str, float]]] = {
    "sgd": ("SGD", {}),
    "momentum": ("SGD", {"momentum": 0.9}),
    "adagrad": ("Adagrad", _EPSILON),
    "rmsprop": ("RMSprop", _EPSILON),
    "adam": ("Adam", _EPSILON),
    "adamw": ("AdamW", _EPSILON),
    "nadam": ("Nadam", _EPSILON),
    "ftrl": ("Ftrl", {"l2_regularization_strength": 0.01}),
    "lion": ("Lion", {}),
}


def make_model(model: dict[str, Any], salt: int) -> Any:
    structure = model["options"]["structure"]
    inputs, outputs = [], []
    for index, table in enumerate(model["tables"]):
        embedding = keras.layers.Embedding(
            table["rows"],
            table["dim"],
            weights=initial_rows(table, index, salt),
            name=table["name"],
            dtype=table["dtype"],
        )
        inputs.append(keras.Input((), dtype="int64", name=f"ids>{index}"))
        for use in range(2 if "shared" in structure else 1):
            head = keras.layers.Dense(1, name=f"head>{index}.{use}")
            head.build((None, table["dim"]))
            head.set_weights(head_weights(2 * index + use, table["dim"], salt))
            if "nested" in structure:
                ids = keras.Input((), dtype="int64")
                outputs.append(keras.Model(ids, head(embedding(ids)))(inputs[-1]))
            else:
                outputs.append(head(embedding(inputs[-1])))
    made = keras.Model(inputs, outputs)
    class_name, arguments = _OPTIMIZERS[model["optimizer"]]
    optimizer = getattr(keras.optimizers, class_name)(0.05 / (1 + salt), **arguments)
    optimizer.iterations.assign(700 * salt)
    made.compile(optimizer, loss="mse", jit_compile=False, auto_scale_loss=False)
    return made


def layers_of(model: Any) -> list[Any]:
    """Those with weights of their own, each once."""
    found = []
    for layer in model.layers:
        found += layers_of(layer) if isinstance(layer, keras.Model) else [layer]
    return [layer for layer in dict.fromkeys(found) if layer.weights]
