"""For each optimizer that a case can name: its name in `optax`, and its settings."""

from __future__ import annotations

_EPSILON = {"eps": 1e-3}  # The default vanishes in float16.
OPTIMIZERS: dict[str, tuple[str, dict[str, float]]] = {
    "sgd": ("sgd", {}),
    "momentum": ("sgd", {"momentum": 0.9}),
    "adagrad": ("adagrad", _EPSILON),
    "rmsprop": ("rmsprop", _EPSILON),
    "adam": ("adam", _EPSILON),
    "lion": ("lion", {}),
}
