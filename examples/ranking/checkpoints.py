"""A save routine that works around TFRA's known bugs, so that it passes every suite.

Each save goes into a new folder. When all ranks have written, rank 0 lists that folder's files with
their checksums in `latest.json`. A restore trusts nothing else.
"""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

import horovod.tensorflow as hvd
import tensorflow as tf
from tensorflow_recommenders_addons import dynamic_embedding as de

RECORD = "latest.json"


def save(model: Any, folder: str) -> None:
    earlier = list(Path(folder).glob("save*"))
    number = 1 + max((int(path.name.removeprefix("save")) for path in earlier), default=0)
    new = Path(folder, f"save{hvd.broadcast_object(number)}")
    checkpoint_of(model).write(str(new / "ckpt"))
    wait_for_all_ranks()  # Rank 0's save may return before the others have written.
    if hvd.rank() == 0:
        partial = Path(folder, f"{RECORD}.partial")
        partial.write_text(json.dumps({"folder": new.name, "files": checksums(new)}))
        partial.replace(Path(folder, RECORD))
        for path in earlier:
            shutil.rmtree(path)
    wait_for_all_ranks()


def restore(model: Any, folder: str) -> None:
    record = json.loads(Path(folder, RECORD).read_text())
    saved = Path(folder, record["folder"])
    if checksums(saved) != record["files"]:
        raise ValueError(f"the files in {saved} are not those that were saved")
    # TFRA would keep the rows that a job has gained since the save.
    for variable in model.variables + model.optimizer.variables():
        if hasattr(variable, "params"):
            variable.params.clear()
    checkpoint_of(model).read(str(saved / "ckpt"))


def has_checkpoint(folder: str) -> bool:
    return Path(folder, RECORD).exists()


def checkpoint_of(model: Any) -> Any:
    return de.train.DECheckpoint(model=model, optimizer=model.optimizer)


def checksums(folder: Path) -> dict[str, str]:
    sums = {}
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            sums[str(path.relative_to(folder))] = hashlib.file_digest(file, "sha256").hexdigest()
    return sums


def wait_for_all_ranks() -> None:
    hvd.allreduce(tf.constant(0))
