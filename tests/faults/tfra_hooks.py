"""Places in TFRA where a fault can be planted. Each passes the fault what it may meddle with."""

import glob
import hashlib
import os
import re
import sys
from pathlib import Path

import numpy as np

TABLE_FILES = "ops.tf_save_restore_patch"


def strike():
    """Notes that the fault has done harm, so that a failure can be put down to it."""
    Path(os.environ["FAULT_NOTE"]).touch()


class Loaded:
    """A rank's shard of a table or slot, straight after TFRA has loaded it."""

    restoring = False
    names = set()

    def __init__(self, keys_before, variable, folder, size, rank, buffer):
        self.keys_before = keys_before
        self.variable, self.size, self.rank, self.buffer = variable, size, rank, buffer
        self.keys, self.rows = (each.numpy() for each in variable.export())
        self.name = variable.name
        self.is_slot = "-shadow/" in self.name
        self.is_late = not Loaded.restoring
        Loaded.names.add(self.name)
        folder = folder if isinstance(folder, str) else folder.numpy().decode()
        sizes = re.findall(r"_size(\d+)-keys", " ".join(glob.glob(f"{glob.escape(folder)}/*")))
        self.saved_size = max(map(int, sizes), default=size)
        stem = glob.escape(self.name.replace("/", "_"))
        self.files = sorted(Path(folder).glob(f"{stem}_mht_*-keys"))

    @property
    def has_altered_files(self):
        """Whether a file of rows has other contents than any that a save has written."""
        rows = (file.with_name(file.name.removesuffix("keys") + "values") for file in self.files)
        return any(file.exists() and not _receipt(file).exists() for file in rows)

    def lose(self, which=slice(None)):
        if len(self.keys[which]):
            strike()
            self.variable.remove(self.keys[which])

    def rewrite(self, rows):
        rows = np.asarray(rows, self.rows.dtype)
        if rows.tobytes() != self.rows.tobytes():
            strike()
            self.variable.upsert(self.keys, rows)


def after_load(de, fault):
    """fault(loaded). Graphs are left alone, since it needs the rows at hand."""
    import tensorflow as tf

    module = _module(TABLE_FILES)
    load = module.load_de_variable_from_file_system

    def load_wrongly(variable, folder, size, *more):
        arguments = variable, folder, size, *more
        # Ranks share a table in Redis, and to export one that another rank is filling can crash.
        is_shared = size > 1 and isinstance(variable.tables[0], de.RedisTable)
        if is_shared or not tf.executing_eagerly():
            return load(*arguments)
        keys_before = variable.export()[0].numpy()
        operation = load(*arguments)
        fault(Loaded(keys_before, *arguments))
        return operation

    def note_restoring(checkpoint, restore):
        Loaded.restoring = True
        restore()
        Loaded.restoring = False

    def leave_a_receipt(variable, write, stem):
        result = write()
        if os.path.exists(f"{stem}-values"):
            _receipt(Path(f"{stem}-values")).touch()
        return result

    module.load_de_variable_from_file_system = load_wrongly
    around_write(de, leave_a_receipt)
    around_restore(de, note_restoring)


def around_restore(de, fault):
    """fault(checkpoint, restore). A checkpoint's `restore` goes through its `read`."""
    read = de.train.DECheckpoint.read

    def read_wrongly(checkpoint, *arguments, **more):
        statuses = []
        fault(checkpoint, lambda: statuses.append(read(checkpoint, *arguments, **more)))
        return statuses[0]

    de.train.DECheckpoint.read = read_wrongly


def around_write(de, fault):
    """fault(variable, write, stem), where the stem starts the names of the shard's two files."""
    import tensorflow as tf

    save = de.Variable.save_to_file_system

    def save_wrongly(variable, dirpath, proc_size=1, proc_rank=0, **more):
        def write():
            return save(variable, dirpath, proc_size, proc_rank, **more)

        if not (tf.executing_eagerly() and isinstance(dirpath, str)):
            return write()
        shard = f"mht_1of1_rank{proc_rank}_size{proc_size}"
        return fault(variable, write, f"{dirpath}/{variable.name.replace('/', '_')}_{shard}")

    de.Variable.save_to_file_system = save_wrongly


def around_prune(de, fault):
    """fault(prune, indexes), with the index files of the checkpoints that are kept."""
    module = _module("train.checkpoint")
    prune = module._delete_redundant_de_dir
    module._delete_redundant_de_dir = lambda indexes: fault(prune, indexes)


def _receipt(file):
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    return Path(os.environ["FAULT_NOTE"]).with_name(f"written-{digest}")


def _module(name):
    return sys.modules[f"tensorflow_recommenders_addons.dynamic_embedding.python.{name}"]
