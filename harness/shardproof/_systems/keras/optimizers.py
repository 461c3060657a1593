"""The class and the settings of each optimizer that a case can name."""

from __future__ import annotations

from typing import Any

# The default epsilon vanishes in float16, and Ftrl divides zero by zero without regularization.
_EPSILON = {"epsilon": 1e-3}
OPTIMIZERS: dict[str, tuple[str, dict[str, float]]] = {
    "sgd": ("SGD", {}),
    "momentum": ("SGD", {"momentum": 0.9}),
    "adagrad": ("Adagrad", _EPSILON),
    "rmsprop": ("RMSprop", _EPSILON),
    "adam": ("Adam", _EPSILON),
    "amsgrad": ("Adam", {"amsgrad": True, **_EPSILON}),
    "adamw": ("AdamW", _EPSILON),
    "nadam": ("Nadam", _EPSILON),
    "ftrl": ("Ftrl", {"l2_regularization_strength": 0.01}),
    "lion": ("Lion", {}),
}
MORE_STATE: dict[str, dict[str, Any]] = {
    "averages": {"use_ema": True, "ema_momentum": 0.5},
    "gradients": {"gradient_accumulation_steps": 2},
}
