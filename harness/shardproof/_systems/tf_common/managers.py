"""A job's CheckpointManagers."""

from __future__ import annotations

import os
from typing import Any

import tensorflow as tf


class Managers:
    """A user keeps a manager for as long as its settings stay, and so does this."""

    def __init__(self) -> None:
        self._by_prefix: dict[str, tuple[int, Any]] = {}

    def get(self, checkpoint: Any, prefix: str, keep: int) -> Any:
        if prefix not in self._by_prefix or self._by_prefix[prefix][0] != keep:
            folder, name = os.path.split(prefix)
            made = tf.train.CheckpointManager(checkpoint, folder, keep, checkpoint_name=name)
            self._by_prefix[prefix] = keep, made
        return self._by_prefix[prefix][1]
