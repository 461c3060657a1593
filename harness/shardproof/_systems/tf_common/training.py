"""The loss and the optimizers that every TensorFlow model here trains with."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from shardproof._systems.tf_common.optimizers import KERAS, STEPS_OF_A_SALT, V1

LEARNING_RATE = 0.05
# The words that mark a Keras slot in the name of its variable.
SLOT_NAMES = {"m", "v", "momentum", "accumulator", "linear", "rms", "velocity"}


def keras_optimizer(name: str, family: str, has_schedule: bool = False) -> Any:
    class_name, arguments = KERAS[name]
    module = tf.keras.optimizers
    if family == "legacy":
        module = getattr(module, "legacy", module)  # Old releases have no other.
    if has_schedule:
        schedule = tf.keras.optimizers.schedules.PolynomialDecay(LEARNING_RATE, 1000, 0.01)
        return getattr(module, class_name)(schedule, **arguments)
    return getattr(module, class_name)(**arguments)


def salt_optimizer(optimizer: Any, salt: int, has_schedule: bool = False) -> None:
    optimizer.iterations.assign(STEPS_OF_A_SALT * salt)
    if not has_schedule:
        optimizer.learning_rate.assign(LEARNING_RATE / (1 + salt))


def v1_optimizer(name: str, rate: Any = LEARNING_RATE) -> Any:
    class_name, arguments = V1[name]
    return getattr(tf.compat.v1.train, class_name)(rate, **arguments)


def session_config() -> Any:
    """Graph rewrites round differently from one rank count to the next."""
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config


def turn_off_graph_rewrites() -> None:
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})


def row_losses(rows: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """The square term gives each row a gradient, and so slots, of its own."""
    rows = tf.cast(rows if rows.dtype.is_floating else tf.zeros(tf.shape(rows)), tf.float32)
    # The last term turns a gradient of -0.0 into 0.0 on one rank, as a sum over several does.
    score = tf.tanh(tf.matmul(rows, kernel) + bias) + 0 * tf.reduce_sum(kernel)
    return score + tf.reduce_sum(tf.square(rows), axis=1, keepdims=True)
