"""Drives TFRA in one process. Its ranks are the shards of its tables, one for each device."""

from __future__ import annotations

import shardproof._systems.tf_common.keras2  # noqa: F401

# isort: split
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import tensorflow as tf
import tensorflow_recommenders_addons as tfra

from shardproof._systems.tf_common.training import turn_off_graph_rewrites
from shardproof._systems.tfra.graph_job import GraphJob, state_file
from shardproof._systems.tfra.keras_job import KerasJob
from shardproof._systems.tfra.save_paths import SAVE_PATHS
from shardproof._systems.tfra.served_job import ServedJob
from shardproof._systems.tfra.tables import JobLayout


def versions() -> dict[str, str]:
    build = "cuda" if tf.test.is_built_with_cuda() else "cpu"
    found = {"tfra": tfra.__version__, "tensorflow": tf.__version__, "tensorflow_build": build}
    return found | (
        {"tensorflow-io": version("tensorflow-io")} if find_spec("tensorflow_io") else {}
    )


def _open_file_system(options: dict[str, Any]) -> None:
    if options.get("files") == "s3":
        import tensorflow_io  # noqa: F401  # It adds s3:// to the paths that TensorFlow knows.


class Adapter:
    rank = 0
    size = 1

    def build(self, model: dict[str, Any], salt: int, ranks: int) -> None:
        turn_off_graph_rewrites()
        _open_file_system(model["options"])
        self._state_file = state_file(model["options"])
        job = KerasJob if model["options"]["save_path"] in SAVE_PATHS else GraphJob
        self._job: Any = job(model, salt, self.place(ranks))

    def serve(
        self,
        checkpoint: str,
        save_path: str,
        loader: str,
        model: dict[str, Any],
        keys: dict[str, list[Any]],
    ) -> None:
        _open_file_system(model["options"])
        self._job = ServedJob(checkpoint, loader, model, keys)

    def place(self, ranks: int) -> JobLayout:
        return JobLayout(devices=ranks)

    def latest(self, folder: str) -> Any:
        return tf.train.latest_checkpoint(folder, **self._state_file)

    def leave(self) -> None:
        pass

    def __getattr__(self, method: str) -> Any:
        return getattr(self.__dict__["_job"], method)
