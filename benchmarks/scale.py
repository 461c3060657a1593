"""Times the scale suite on TFRA at 1 and 10 million rows, and weighs the driver."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from figures import show


def measure(rows: int) -> tuple[float, float]:
    """The case's seconds, and the driver's most megabytes."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "shardproof", "run", "--suite", "scale", "--out", out]
        most = 0
        with psutil.Popen([*command, "--rows", str(rows)], stdout=subprocess.DEVNULL) as driver:
            while driver.poll() is None:
                with suppress(psutil.Error):
                    memory = driver.memory_info()
                    most = max(most, memory.rss - memory.shared)  # Mapped files are only cached.
                time.sleep(0.05)
            if driver.returncode:
                raise SystemExit(f"the scale suite does not hold at {rows:,} rows")
        (suite,) = json.loads(Path(out, "report.json").read_text())["suites"]
    return suite["seconds"], most / 1e6


def main() -> None:
    (small, _), (large, megabytes) = measure(1_000_000), measure(10_000_000)
    show(f"scale: 10M rows against 1M ({large:.0f} s, {small:.0f} s)", large / small, most=15)
    show("scale: the driver's MB at 10M rows", megabytes, most=500)


if __name__ == "__main__":
    main()
