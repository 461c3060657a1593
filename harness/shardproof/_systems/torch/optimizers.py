"""For each optimizer that a case can name: its name in `torch.optim`, and its settings."""

from __future__ import annotations

_EPSILON = {"eps": 1e-3}  # The default vanishes in float16.
OPTIMIZERS: dict[str, tuple[str, dict[str, float]]] = {
    "sgd": ("SGD", {}),
    "momentum": ("SGD", {"momentum": 0.9}),
    "adagrad": ("Adagrad", _EPSILON),
    "rmsprop": ("RMSprop", _EPSILON),
    "adam": ("Adam", _EPSILON),
    "adamw": ("AdamW", _EPSILON),
    "amsgrad": ("Adam", {"amsgrad": True, **_EPSILON}),
    "nadam": ("NAdam", _EPSILON),
}
