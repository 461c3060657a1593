"""State that a real model carries, and that no gradient updates."""

from __future__ import annotations

from typing import Any

import tensorflow as tf


class UntrainedState(tf.keras.layers.Layer):  # type: ignore[misc]
    """A moving average, a random generator and a vocabulary. All ranks hold the same."""

    def __init__(self, index: int, kernel: Any, salt: int) -> None:
        super().__init__(name=f"untrained{index}")
        self.average = tf.Variable(kernel, trainable=False, name=f"average{index}")
        self.generator = tf.random.Generator.from_seed(1 + index + 100 * salt)
        self.vocabulary = tf.lookup.experimental.MutableHashTable(
            tf.string, tf.int64, -1, name=f"vocabulary{index}"
        )
        self.vocabulary.insert(["first"], tf.constant([salt], tf.int64))

    def update(self, kernel: tf.Variable) -> None:
        self.average.assign(0.5 * (self.average + kernel))
        word = tf.strings.as_string(self.generator.uniform_full_int([1], tf.int64))
        self.vocabulary.insert(word, [self.vocabulary.size()])

    def trackables(self) -> dict[str, Any]:
        held = {"average": self.average, "generator": self.generator, "vocabulary": self.vocabulary}
        return {f"{self.name}/{name}": each for name, each in held.items()}

    def values(self) -> dict[str, tf.Tensor]:
        words, rows = self.vocabulary.export()
        hashed = tf.strings.to_hash_bucket_fast(words, 2**62)
        # A table exports in no particular order, and two words may have one number.
        vocabulary = tf.gather(tf.stack([hashed, rows]), tf.argsort(hashed), axis=1)
        values = [self.average, self.generator.state, vocabulary]
        return dict(zip(self.trackables(), map(tf.convert_to_tensor, values)))
