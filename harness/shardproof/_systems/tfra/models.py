"""Keras models, in the ways that users write them. Each maps keys to a loss for each key."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import tensorflow as tf
from tensorflow_recommenders_addons import dynamic_embedding as de

from shardproof._rank.arrays import head_weights
from shardproof._systems.tf_common.training import row_losses
from shardproof._systems.tf_common.untrained import UntrainedState
from shardproof._systems.tfra.tables import JobLayout, table_arguments

keras = tf.keras


class Head(tf.keras.layers.Layer):  # type: ignore[misc]
    """The dense layer on one table."""

    def __init__(self, index: int, dim: int, salt: int, has_untrained_state: bool) -> None:
        super().__init__(name=f"head{index}", autocast=False)
        kernel, bias = head_weights(index, dim, salt)
        self.kernel = self._weight(f"kernel{index}", kernel)
        self.bias = self._weight(f"bias{index}", bias)
        self.untrained = UntrainedState(index, kernel, salt) if has_untrained_state else None

    def _weight(self, name: str, value: Any) -> tf.Variable:
        return self.add_weight(name, value.shape, initializer=tf.constant_initializer(value))

    def call(self, rows: tf.Tensor) -> tf.Tensor:
        return row_losses(rows, self.kernel, self.bias)


class Group(tf.keras.layers.Layer):  # type: ignore[misc]
    """Holds its layers deep inside a dictionary, a list and a tuple."""

    def __init__(self, embedding: Any, head: Head, name: str) -> None:
        super().__init__(name=name)
        self.parts: Any = {"sparse": [(embedding,)], "dense": {"head": head}}

    def call(self, keys: tf.Tensor) -> tf.Tensor:
        return self.parts["dense"]["head"](self.parts["sparse"][0][0](keys))


class VariableLookup(tf.keras.layers.Layer):  # type: ignore[misc]
    """A `de.Variable` used directly, without TFRA's own layers."""

    def __init__(self, embedding_size: int, name: str, **arguments: Any) -> None:
        super().__init__(name=name)
        self.params = de.get_variable(name, dim=embedding_size, **arguments)
        self.shadow = de.shadow_ops.ShadowVariable(
            self.params, name=f"{name}-shadow", trainable=arguments["trainable"]
        )

    def call(self, keys: tf.Tensor) -> tf.Tensor:
        unique, places = tf.unique(keys)
        return tf.gather(de.shadow_ops.embedding_lookup(self.shadow, unique), places)


class Subclassed(tf.keras.Model):  # type: ignore[misc]
    def __init__(self, towers: list[list[Any]]) -> None:
        super().__init__(name="recommender")
        self.towers = towers

    def call(self, keys: list[tf.Tensor]) -> list[tf.Tensor]:
        return _apply(self.towers, keys)


class Sharing(Subclassed):
    """Each embedding belongs to its tower, and also to an evaluation tower beside it."""

    def __init__(self, towers: list[list[Any]]) -> None:
        super().__init__(towers)
        self.evaluation = [Group(x, head, f"evaluation{at}") for at, (x, head) in enumerate(towers)]


class BuiltOnFirstCall(Subclassed):
    def __init__(self, make_towers: Callable[[], list[list[Any]]]) -> None:
        super().__init__([])
        self._make_towers = make_towers

    def build(self, input_shape: Any) -> None:
        self.towers.extend(self._make_towers())


def _apply(towers: Any, keys: list[tf.Tensor]) -> list[tf.Tensor]:
    outputs = list(keys)
    for index, tower in enumerate(towers):
        for layer in tower:
            outputs[index] = layer(outputs[index])
    return outputs


def make_model(
    model: dict[str, Any], place: JobLayout, salt: int, on_tower: Callable[[Any, Head], None]
) -> Any:
    """`on_tower` is told of each embedding and its head, whenever the model makes them."""
    options, tables = model["options"], model["tables"]
    structure = options["structure"]
    if options.get("api") == "variable":
        embedding_class: Any = VariableLookup
    else:
        embedding_class = (
            de.keras.layers.HvdAllToAllEmbedding if place.hvd else de.keras.layers.Embedding
        )

    def key_input(table: dict[str, Any]) -> Any:
        return keras.Input(shape=(), dtype=table["key_dtype"])

    def make_towers() -> list[list[Any]]:
        towers = []
        for index, table in enumerate(tables):
            arguments = table_arguments(table, options, place, salt)
            with tf.name_scope(f"towers/tower{index}") if structure == "scoped" else nullcontext():
                embedding = embedding_class(embedding_size=table["dim"], **arguments)
            head = Head(index, table["dim"], salt, options["untrained_state"] == "some")
            on_tower(embedding, head)
            layers = [embedding, head]
            if structure == "containers":
                layers = [Group(embedding, head, f"group{index}")]
            if structure == "sequential":
                layers = [keras.Sequential([key_input(table), *layers], name=f"tower{index}")]
            towers.append(layers)
        return towers

    if structure == "sequential" and len(tables) == 1:
        return make_towers()[0][0]
    if structure == "functional":
        inputs = [key_input(table) for table in tables]
        return keras.Model(inputs, _apply(make_towers(), inputs), name="recommender")
    if structure == "built-on-first-call":
        return BuiltOnFirstCall(make_towers)
    return (Sharing if structure == "shared" else Subclassed)(make_towers())
