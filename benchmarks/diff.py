"""Times `shardproof diff` of two checkpoints, of 2 and 3 shards, against `sha256sum`."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from figures import show

from shardproof._core.registry import all_environments
from shardproof._processes.environments import interpreter
from shardproof._state.digest import mix

DIM = 32
CHUNK = 1 << 20
ROWS = 30_000_000
Write = Callable[[Path, int, int], None]

# Each program takes a folder, a count of rows and a count of shards.
DCP = """
import multiprocessing, os, sys, torch, torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import DTensor, Shard, init_device_mesh

def save(rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}.store", rank=rank, world_size=ranks)
    count = rows // ranks * 34
    own = torch.arange(rank * count, (rank + 1) * count, dtype=torch.int32).view(torch.float32)
    table = DTensor.from_local(own.reshape(-1, 34), init_device_mesh("cpu", (ranks,)), [Shard(0)])
    dcp.save({"table": table}, checkpoint_id=folder)

folder, rows, ranks = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
forks = [multiprocessing.get_context("fork").Process(target=save, args=[x]) for x in range(ranks)]
[fork.start() for fork in forks]
sys.exit(any([fork.join() or fork.exitcode for fork in forks]))
"""
BUNDLE = """
import sys, tensorflow as tf

folder, rows, shards = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
own = rows // shards
parts = [tf.range(own * 34) + shard * own * 34 for shard in range(shards)]
parts = [tf.reshape(tf.bitcast(part, tf.float32), [own, 34]) for part in parts]
slices = [f"{rows} 34 {shard * own},{own}:-" for shard in range(shards)]
names = ["table"] * shards
tf.raw_ops.SaveV2(prefix=f"{folder}/x", tensor_names=names, shape_and_slices=slices, tensors=parts)
"""


def write_tfra(folder: Path, rows: int, ranks: int) -> None:
    """Hashed keys, in another order for each rank count, as a hash table would leave them."""
    folder.mkdir()
    keys = mix(np.random.default_rng(ranks).permutation(rows).astype("u8")).view("i8")
    for rank in range(ranks):
        own = keys[keys % ranks == rank]
        stem = folder / f"user_mht_1of1_rank{rank}_size{ranks}"
        own.tofile(f"{stem}-keys")
        with open(f"{stem}-values", "wb") as file:
            for start in range(0, len(own), CHUNK):
                (own[start : start + CHUNK, None] + np.arange(DIM // 2)).tofile(file)


def write_with(environment: str, program: str, folder: Path, rows: int, shards: int) -> None:
    python = interpreter(all_environments()[environment])
    arguments = map(str, [folder, rows, shards])
    subprocess.run([python, "-c", program, *arguments], check=True, stderr=subprocess.DEVNULL)


def measure(command: list[str | Path]) -> tuple[float, float]:
    """Seconds, and the most megabytes that were not the file cache's."""
    started, most = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                memory = process.memory_info()
                most = max(most, memory.rss - memory.shared)
            time.sleep(0.02)
        if process.returncode:
            raise SystemExit(f"{command[:4]} failed")
    return time.perf_counter() - started, most / 1e6


def compare(write: Write, rows: int) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(ranks)) for ranks in (2, 3)]
        for folder in folders:
            write(folder, rows, int(folder.name))
        os.sync()  # Writing them back would otherwise slow whatever is measured first.
        hashing, _ = measure(["sha256sum", *Path(scratch).glob("*/*")])
        return hashing, *measure([sys.executable, "-m", "shardproof", "diff", *folders])


def main() -> None:
    writers: dict[str, Write] = {
        "TFRA": write_tfra,
        "DCP": partial(write_with, "torchrec-1.8", DCP),
        "TensorBundle": partial(write_with, "tf-2.22", BUNDLE),
    }
    for name in sys.argv[1:] or writers:
        _, small, _ = compare(writers[name], ROWS // 10)
        hashing, large, megabytes = compare(writers[name], ROWS)
        label = f"diff of 4 GB, {name}"
        show(
            f"{label}, against sha256sum ({large:.1f} s, {hashing:.1f} s)",
            large / hashing,
            most=0.5,
        )
        show(f"{label}, MB apart from the file cache", megabytes, most=500)
        show(f"{label}, against a tenth of it ({small:.1f} s)", large / small, most=12)


if __name__ == "__main__":
    main()
