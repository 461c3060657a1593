"""Drives transformers. The one table is the model's word embedding."""

from __future__ import annotations

import shardproof._systems.tf_common.keras2  # noqa: F401

# isort: split
from functools import cached_property
from pathlib import Path
from typing import Any

import tensorflow as tf
import transformers

from shardproof._rank import arrays
from shardproof._rank.adapter import Index, Shard
from shardproof._systems.tf_common.training import LEARNING_RATE
from shardproof._systems.transformers import models
from shardproof._systems.transformers.index import read_index


def versions() -> dict[str, str]:
    return {"transformers": transformers.__version__, "tensorflow": tf.__version__}


class Adapter:
    rank = 0
    size = 1

    def build(self, model: dict[str, Any], salt: int, ranks: int) -> None:
        (self._table,), self._options = model["tables"], model["options"]
        family = models.FAMILIES[self._options["architecture"]]
        others = {"base": family.base, "other-head": family.other_head}
        self._saved_class = family.same
        self._loaded_class = others.get(self._options["loaded_as"], family.same)

    @cached_property
    def _model(self) -> Any:
        """A job that loads one never makes this. A loaded one starts out with random weights."""
        return models.make_model(self._table, self._options)

    def build_slots(self) -> None:
        """Plain gradient descent has none."""

    def insert(self, table: str, keys: list[Any], rows: bytes) -> None:
        embedding = models.word_embedding(self._model)
        embedding.assign(arrays.with_rows(embedding.numpy(), range(embedding.shape[0]), keys, rows))

    def train(self, batch: dict[str, list[Any]]) -> None:
        if keys := batch[self._table["name"]]:
            weights, embedding = self._model.trainable_weights, models.word_embedding(self._model)
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.sin(models.hidden_states(self._model, keys)))
                # Decay changes every other weight too, so that no shard of two saves is alike.
                loss += tf.add_n([tf.nn.l2_loss(x) for x in weights if x is not embedding])
            gradients = zip(tape.gradient(loss, weights), weights)
            tf.keras.optimizers.legacy.SGD(LEARNING_RATE).apply_gradients(gradients)

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        limit = {} if save_path.startswith("whole") else {"max_shard_size": self._shard_bytes()}
        safe = save_path.endswith("safetensors")
        self._model.save_pretrained(prefix, safe_serialization=safe, **limit)
        return prefix

    def read_index(self, checkpoint: str, save_path: str) -> Index:
        return read_index(Path(checkpoint), save_path.endswith("safetensors"))

    def next_checkpoint(self, prefix: str, save_path: str, keep: int) -> str:
        return prefix

    def restore(self, checkpoint: str, save_path: str) -> None:
        naming = {"name": "renamed", "load_weight_prefix": models.PARENT}
        naming = naming if self._options["loaded_as"] == "renamed" else {}
        self._model = self._loaded_class.from_pretrained(checkpoint, **naming)

    def export(self) -> list[Shard]:
        model, embedding = self._model, models.word_embedding(self._model)
        replicas = [
            arrays.replica(name, "weight", weight.numpy())
            for name, weight in models.weights_by_name(model)
            if weight is not embedding and name not in self._of_one_head
        ]
        if self._loaded_class is self._saved_class:
            tied = model.get_output_embeddings() is model.get_input_embeddings()
            replicas.append(arrays.replica("embeddings are tied", "hyperparameter", tied))
        rows = embedding.numpy()
        table = arrays.table_shard(self._table["name"], None, range(len(rows)), rows)
        return [{"tables": [table], "replicas": replicas}]

    def lookup(self, table: str, keys: list[Any]) -> bytes:
        return bytes(tf.gather(models.word_embedding(self._model), keys).numpy().tobytes())

    def leave(self) -> None:
        pass

    @cached_property
    def _of_one_head(self) -> set[str]:
        """The weights that only the saved class has, or only the loaded one."""
        if self._loaded_class is self._saved_class:
            return set()
        saved, loaded = (
            {name for name, _ in models.weights_by_name(models.built(each, self._model.config))}
            for each in (self._saved_class, self._loaded_class)
        )
        return saved ^ loaded

    def _shard_bytes(self) -> int:
        cell = tf.float32.size
        sizes = {
            "below-a-weight": 1,
            "table": cell * self._table["rows"] * self._table["dim"],
            "third": cell * self._model.count_params() // 3,
            "above-model": cell * self._model.count_params() * 2,
        }
        return int(sizes[self._options["shard_size"]])
