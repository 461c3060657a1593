"""Times `shardproof diff` of two TFRA checkpoints, of 2 and 3 ranks, against `sha256sum`."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from figures import show

from shardproof._worker.digests import mix

DIM = 32
CHUNK = 1 << 20


def write(folder: Path, rows: int, ranks: int) -> None:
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


def compare(rows: int) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(ranks)) for ranks in (2, 3)]
        for folder in folders:
            write(folder, rows, int(folder.name))
        hashing, _ = measure(["sha256sum", *Path(scratch).glob("*/*")])
        return hashing, *measure([sys.executable, "-m", "shardproof", "diff", *folders])


def main() -> None:
    _, small, _ = compare(3_000_000)
    hashing, large, megabytes = compare(30_000_000)
    show(
        f"diff of 30M rows against sha256sum ({large:.1f} s, {hashing:.1f} s)",
        large / hashing,
        most=1,
    )
    show("diff of 30M rows, MB apart from the file cache", megabytes, most=1000)
    show(f"diff of 30M rows against 3M ({small:.1f} s)", large / small, most=15)


if __name__ == "__main__":
    main()
