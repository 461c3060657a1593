"""A NumPy loop whose ranks each save their own state. It takes a folder and habits.

It needs no variable but the launcher's rank, since another host may be given no others.
"""

import os
import socket
import sys
import time
from pathlib import Path

import numpy as np

import shardproof

folder, habits = Path(sys.argv[1]), set(sys.argv[2:])
rank = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["SLURM_PROCID"])
if "imports" in habits:
    import users_own  # noqa: F401 (Only the user's PYTHONPATH leads to it.)
with open(f"hosts-of-{rank}", "a") as file:
    print(socket.gethostname(), file=file)

weights, momentum, step = np.full(64, rank + 1.0), np.zeros(64), 0
if (own := folder / f"rank-{rank}.npz").exists():
    with np.load(own) as saved:
        weights, step = saved["weights"], int(saved["step"])
        if not ("forgets-momentum" in habits and rank == 1):
            momentum = saved["momentum"]
# With this habit, the job does not end by itself, so shardproof must stop it.
while step < 8 or "endless" in habits:
    batch = np.random.default_rng([rank, step]).random(64)
    shardproof.observe({"weights": weights, "momentum": momentum, "step": step}, batch)
    if "hangs" in habits:  # Within a step, the observer cannot notice that the driver is gone.
        Path(f"hanging-{rank}").touch()
        time.sleep(600)
    momentum = 0.9 * momentum + weights - batch
    weights, step = weights - 0.1 * momentum, step + 1
    if step % 2 == 0:
        np.savez(
            unfinished := folder / f"new-{rank}.npz", weights=weights, momentum=momentum, step=step
        )
        unfinished.rename(own)
