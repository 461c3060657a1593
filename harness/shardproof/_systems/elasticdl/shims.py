"""Lets ElasticDL, written for TensorFlow 2.1, run on later libraries. Import it first.

None of them touches what is saved or restored. The report lists those that were needed.
"""

from __future__ import annotations

import importlib
import warnings
from typing import Any

import numpy as np
import tensorflow as tf

APPLIED: list[str] = []

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    if not hasattr(np, "bool"):
        vars(np)["bool"] = bool
        APPLIED.append("numpy.bool is the built-in bool")

if hasattr(tf.keras.optimizers, "legacy"):
    _wrapper = importlib.import_module("elasticdl.python.ps.optimizer_wrapper")
    for _name in ("SGD", "Adadelta", "Adagrad", "Adam", "Adamax", "Ftrl", "Nadam", "RMSprop"):
        setattr(_wrapper, _name, getattr(tf.keras.optimizers.legacy, _name))
    APPLIED.append("OptimizerWrapper knows Keras's legacy optimizer classes")

_stack = np.stack


def _stack_any_iterable(arrays: Any, *arguments: Any, **more: Any) -> Any:
    return _stack(list(arrays), *arguments, **more)


vars(np)["stack"] = _stack_any_iterable
APPLIED.append("numpy.stack accepts a dict's values")

# A worker pushes to every server, also to one for which it has no gradient. Every optimizer but
# Nadam then does nothing. Nadam raises, whether or not the job has ever saved or restored.
_Nadam = getattr(tf.keras.optimizers, "legacy", tf.keras.optimizers).Nadam
_create_slots = _Nadam._create_slots
_Nadam._create_slots = lambda self, variables: variables and _create_slots(self, variables)
APPLIED.append("Nadam accepts a push with no gradient")
