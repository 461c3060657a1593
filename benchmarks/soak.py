"""Watches a 30-minute search for growth in the driver's memory, processes, files and scratch space.

Any arguments go to `shardproof run`.
"""

import os
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from figures import show

SECONDS = 1800
WARM_UP_SECONDS = 300
MOST_GROWTH = 1.1  # Cases differ in size, so two windows of one run never weigh quite the same.


def sample(driver: psutil.Process, scratch: str) -> dict[str, float]:
    return {
        "the driver's MB": driver.memory_info().rss / 1e6,
        "processes": len(driver.children(recursive=True)),
        "open files": driver.num_fds(),
        "files in scratch space": sum(len(x) + len(y) for _, x, y in os.walk(scratch)),
    }


def main() -> None:
    samples: list[dict[str, float]] = []
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "shardproof", "run", "--seed", "1", "--out", out]
        command += ["--budget", str(SECONDS), *sys.argv[1:]]
        started = time.monotonic()
        with psutil.Popen(command, env={**os.environ, "TMPDIR": scratch}) as driver:
            while driver.poll() is None:
                with suppress(psutil.Error):
                    if WARM_UP_SECONDS < time.monotonic() - started < SECONDS:
                        samples.append(sample(driver, scratch))
                time.sleep(0.5)
        left = len(list(Path(scratch).iterdir()))
    if not samples:
        raise SystemExit("the run ended early")
    third = len(samples) // 3
    for name in samples[0]:
        # A job comes and goes, so what leaks shows in the low values.
        early, late = (
            statistics.quantiles([each[name] for each in window], n=10)[0]
            for window in (samples[:third], samples[-third:])
        )
        show(
            f"soak: {name}, late against early ({late:.0f}, {early:.0f})",
            late / early,
            most=MOST_GROWTH,
        )
    show("soak: files left at the end", left, most=0)


if __name__ == "__main__":
    main()
