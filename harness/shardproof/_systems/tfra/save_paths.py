"""The ways of saving and restoring a Keras model."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from typing import Any, Protocol

import tensorflow as tf
from tensorflow.python.autograph.core import config as autograph_config
from tensorflow_recommenders_addons import dynamic_embedding as de

from shardproof._systems.tf_common.managers import Managers
from shardproof._systems.tfra.tables import JobLayout, io_device

_BEST_ONLY = {"monitor": "loss", "save_best_only": True}
_ONE_GOOD_EPOCH = [{}, {"loss": 1.0}, {"loss": 2.0}]
# Each has the callback's arguments, and the logs of some epochs, of which one saves.
_CALLBACK_CALLS: dict[str, tuple[dict[str, Any], list[dict[str, float]]]] = {
    "each-epoch": ({}, [{}]),
    "best-only": ({**_BEST_ONLY, "verbose": 1}, _ONE_GOOD_EPOCH),
    "quietly-best": (_BEST_ONLY, _ONE_GOOD_EPOCH),
    "each-batch": ({"save_freq": 1, "verbose": 1}, [{}]),
    "second-epoch": ({"period": 2}, [{}, {}]),
}


class SavedJob(Protocol):
    """What a save path needs from the job whose model it saves."""

    place: JobLayout
    options: dict[str, Any]
    model: Any
    optimizers: dict[str, Any]

    @property
    def checkpoint(self) -> Any: ...
    def compile(self) -> None: ...
    def call_once(self) -> None: ...
    def tables(self) -> Iterator[tuple[str, str | None, Any]]: ...
    def dense(self) -> Iterator[tuple[str, str, Any]]: ...
    def untrained(self) -> dict[str, Any]: ...
    def signatures(self) -> dict[str, Any]: ...


def make_checkpoint(job: SavedJob, with_optimizers: bool = True) -> Any:
    optimizers = dict(job.optimizers) if with_optimizers else {}
    if with_optimizers and job.options.get("checkpoint_call") == "with-step":
        optimizers["step"] = job.optimizers["optimizer"].iterations
    is_tfras = job.place.hvd or job.options.get("classes") == "for-horovod"
    make = de.train.DECheckpoint if is_tfras else tf.train.Checkpoint
    handing = job.options["handing"]
    if handing == "named":
        return make(model=job.model, **optimizers)
    if handing == "root":
        return make(job.model, **optimizers)
    if handing == "compiled":
        return make(job.model)
    return make(models=[job.model], optimizers=list(optimizers.values()))


class SavePath:
    needs_compiling = False

    def __init__(self, job: SavedJob) -> None:
        self.job = job
        self.io_device = io_device(job.options)
        # Most jobs give no options, so their calls do not name the argument.
        self.given = (
            {"options": tf.train.CheckpointOptions(self.io_device)} if self.io_device else {}
        )

    def save(self, prefix: str, keep: int) -> str:
        raise NotImplementedError

    def next_checkpoint(self, prefix: str, keep: int) -> str:
        return prefix

    def restore(self, checkpoint: str) -> None:
        raise NotImplementedError

    def load_model(self, checkpoint: str) -> None:
        """Loads the model without its optimizer."""
        raise NotImplementedError

    def load_tables(self, checkpoint: str, names: list[str]) -> None:
        raise NotImplementedError


class ObjectCheckpoint(SavePath):
    def __init__(self, job: SavedJob) -> None:
        super().__init__(job)
        self.checkpoint = job.checkpoint

    def save(self, prefix: str, keep: int) -> str:
        return str(self.checkpoint.save(prefix, **self.given))

    def next_checkpoint(self, prefix: str, keep: int) -> str:
        return f"{prefix}-{self.checkpoint.save_counter.numpy() + 1}"

    def restore(self, checkpoint: str) -> None:
        if self.job.options.get("checkpoint_call") == "other-restore":
            number = checkpoint.rpartition("-")[2]
            checkpoint = os.path.join(os.path.dirname(checkpoint), f"TFRADynamicEmbedding-{number}")
        self.checkpoint.restore(checkpoint, **self.given)

    def load_model(self, checkpoint: str) -> None:
        make_checkpoint(self.job, with_optimizers=False).restore(checkpoint).expect_partial()


class Write(ObjectCheckpoint):
    def save(self, prefix: str, keep: int) -> str:
        return str(self.checkpoint.write(prefix, **self.given))

    def next_checkpoint(self, prefix: str, keep: int) -> str:
        return prefix

    def restore(self, checkpoint: str) -> None:
        reads = self.job.options.get("checkpoint_call") != "other-restore"
        method = self.checkpoint.read if reads else self.checkpoint.restore
        method(checkpoint, **self.given)

    def load_model(self, checkpoint: str) -> None:
        make_checkpoint(self.job, with_optimizers=False).read(checkpoint).expect_partial()


class Manager(ObjectCheckpoint):
    def __init__(self, job: SavedJob) -> None:
        super().__init__(job)
        self._managers = Managers()

    def save(self, prefix: str, keep: int) -> str:
        manager = self._managers.get(self.checkpoint, prefix, keep)
        return str(manager.save(**self.given))

    def next_checkpoint(self, prefix: str, keep: int) -> str:
        self._managers.get(self.checkpoint, prefix, keep)  # Users make theirs well before.
        return super().next_checkpoint(prefix, keep)


class Files(SavePath):
    """Each table goes to key and value files of its own, and the rest to a checkpoint."""

    def save(self, prefix: str, keep: int) -> str:
        for _, _, params in self.job.tables():
            params.save_to_file_system(f"{prefix}.tables", **self._arguments(params))
        return str(self._dense_checkpoint().write(prefix))

    def restore(self, checkpoint: str) -> None:
        self._dense_checkpoint().read(checkpoint)
        for _, _, params in self.job.tables():
            self._load(params, checkpoint)

    def load_tables(self, checkpoint: str, names: list[str]) -> None:
        for name, slot, params in self.job.tables():
            if name in names and not slot:
                self._load(params, checkpoint)

    def _load(self, params: Any, checkpoint: str) -> None:
        load = params.load_from_file_system
        if self.job.options["file_call"] == "restore-function":
            load = params.load_from_file_system_with_restore_function
        load(f"{checkpoint}.tables", **self._arguments(params))

    def _dense_checkpoint(self) -> Any:
        dense = {name: each for name, _, each in self.job.dense()}
        return tf.train.Checkpoint(dense=dense, untrained=self.job.untrained())

    def _arguments(self, params: Any) -> dict[str, Any]:
        arguments = {"buffer_size": self.job.options["buffer_size"]}
        if self.job.options["file_call"] == "named-files":
            # A table's name may hold slashes, so its files are named after a digest of it.
            digest = hashlib.sha1(params.name.encode()).hexdigest()
            arguments["file_name_list"] = [f"{digest}_{at}" for at in range(params.shard_num)]
        return arguments


class SaveModel(SavePath):
    needs_compiling = True

    def __init__(self, job: SavedJob) -> None:
        super().__init__(job)
        job.compile()  # A job that only checkpointed until now may not have.
        # AutoGraph leaves Keras alone, but TensorFlow 2.16 knows it only by its old name. It would
        # spend 6 s rewriting it.
        autograph_config.CONVERSION_RULES += (autograph_config.DoNotConvert("tf_keras"),)
        self.options = tf.saved_model.SaveOptions(
            namespace_whitelist=["TFRA"], experimental_io_device=self.io_device
        )

    def save(self, prefix: str, keep: int) -> str:
        self.job.call_once()
        self.write(prefix)
        return prefix

    def write(self, folder: str) -> None:
        call, models = self.job.options.get("export_call"), de.keras.models
        save = models.de_hvd_save_model if call == "old-name" else models.save_model
        arguments = self.arguments()
        if call == "no-options":
            del arguments["options"]
        elif call == "no-traces":
            arguments["save_traces"] = False
        save(self.job.model, folder, **arguments)

    def arguments(self) -> dict[str, Any]:
        """Under Horovod, the graph is that of one rank of a job, which no server could use."""
        signatures = None if self.job.place.hvd else self.job.signatures()
        return {"signatures": signatures, "options": self.options}

    def restore(self, checkpoint: str) -> None:
        self.job.model.load_weights(checkpoint, **self.given)


class Callback(SaveModel):
    def write(self, folder: str) -> None:
        arguments, logs_of_epochs = _CALLBACK_CALLS[self.job.options["callback_call"]]
        callback = de.keras.callbacks.DEHvdModelCheckpoint(
            folder, options=self.options, **arguments
        )
        self.run_epochs(callback, logs_of_epochs)

    def run_epochs(self, callback: Any, logs_of_epochs: list[dict[str, float]]) -> None:
        """Calls the callbacks as `fit` does, without the training that would change the state."""
        callbacks = tf.keras.callbacks.CallbackList([callback], model=self.job.model)
        callbacks.on_train_begin()
        for epoch, logs in enumerate(logs_of_epochs):
            callbacks.on_epoch_begin(epoch)
            callbacks.on_train_batch_end(0, logs)
            callbacks.on_epoch_end(epoch, logs)


class WeightsCallback(Callback):
    def write(self, folder: str) -> None:
        callback = de.keras.callbacks.DEHvdModelCheckpoint(
            folder, save_weights_only=True, **self.given
        )
        self.run_epochs(callback, [{}])


class PlainModelSave(SaveModel):
    def write(self, folder: str) -> None:
        if self.job.place.rank == 0:
            self.job.model.save(folder, **self.arguments())


class PlainSavedModel(SaveModel):
    def write(self, folder: str) -> None:
        if self.job.place.rank == 0:
            tf.saved_model.save(self.job.model, folder, options=self.options)


SAVE_PATHS: dict[str, type[SavePath]] = {
    "checkpoint": ObjectCheckpoint,
    "write": Write,
    "manager": Manager,
    "files": Files,
    "save-model": SaveModel,
    "callback": Callback,
    "weights-callback": WeightsCallback,
    "model-save": PlainModelSave,
    "plain-model-save": PlainModelSave,
    "plain-saved-model": PlainSavedModel,
}
