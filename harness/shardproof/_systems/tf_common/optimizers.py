"""The class and the settings of each optimizer that a case can name."""

from __future__ import annotations

# These settings keep trained rows from all turning into the same NaN: the default epsilon
# vanishes in float16, and Ftrl divides zero by zero without regularization.
_EPSILON = {"epsilon": 1e-3}
_REGULARIZED = {"l2_regularization_strength": 0.01}
KERAS: dict[str, tuple[str, dict[str, float]]] = {
    "sgd": ("SGD", {}),
    "momentum": ("SGD", {"momentum": 0.9}),
    "adam": ("Adam", _EPSILON),
    "amsgrad": ("Adam", {"amsgrad": True, **_EPSILON}),
    "adamax": ("Adamax", _EPSILON),
    "nadam": ("Nadam", _EPSILON),
    "adadelta": ("Adadelta", _EPSILON),
    "adagrad": ("Adagrad", _EPSILON),
    "ftrl": ("Ftrl", _REGULARIZED),
    "rmsprop": ("RMSprop", _EPSILON),
    "centered-rmsprop": ("RMSprop", {"centered": True, "momentum": 0.9, **_EPSILON}),
}
V1: dict[str, tuple[str, dict[str, float]]] = {
    "sgd": ("GradientDescentOptimizer", {}),
    "momentum": ("MomentumOptimizer", {"momentum": 0.9}),
    "adam": ("AdamOptimizer", _EPSILON),
    "adagrad": ("AdagradOptimizer", {}),
    "ftrl": ("FtrlOptimizer", _REGULARIZED),
    "rmsprop": ("RMSPropOptimizer", _EPSILON),
}
# Far from the counts at which an aged job saves, so that a restore which skips the counter shows.
STEPS_OF_A_SALT = 700
