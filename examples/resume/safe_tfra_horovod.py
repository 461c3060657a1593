"""Saves a TFRA table on Horovod so that no kill, full disk or power cut loses a save.

shardproof check-resume --power-cut --ranks 2 -- \\
    mpirun -n {ranks} python safe_tfra_horovod.py {dir} {steps}
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from safe_folders import commit, latest, unfinished
from tfra_horovod import build, de, hvd, tf

SAVE_EVERY = 2


def barrier() -> None:
    hvd.allreduce(tf.constant(0))


def main(folder: Path, steps: int) -> None:
    hvd.init()
    tf.keras.utils.set_random_seed(0)
    model = build()
    checkpoint = de.train.DECheckpoint(model=model, optimizer=model.optimizer)
    if saved := latest(folder):
        # The file `checkpoint` there has the temporary path, so the prefix is found by its index.
        (index,) = saved.glob("*.index")
        checkpoint.restore(str(index.with_suffix("")))
    if hvd.rank() == 0:
        shutil.rmtree(unfinished(folder), ignore_errors=True)
    for step in range(int(model.optimizer.iterations) + 1, steps + 1):
        users = np.random.default_rng([hvd.rank(), step]).integers(0, 40, 16)
        model.train_on_batch(users, (users % 2).astype("float32"))
        if step % SAVE_EVERY == 0:
            checkpoint.save(str(unfinished(folder) / "ckpt"))
            barrier()  # Rank 0's save may return before the others have written.
            if hvd.rank() == 0:
                commit(folder, step)
            barrier()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
