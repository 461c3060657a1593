"""The ranks of one job talk through a folder. This module needs only the standard library.

The ranks cannot use the job's own collectives: one that raises leaves the others inside them.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_LONGEST_PAUSE = 0.02


class JobFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.stage = folder / "stage"  # What the job is doing, for the watchdog.

    def lock(self, rank: int) -> Path:
        """A rank holds a lock on this for as long as it lives."""
        return self.folder / f"lock-{rank}"

    def stack(self, rank: int) -> Path:
        return self.folder / f"stack-{rank}"

    def message(self, number: int, rank: int) -> Path:
        return self.folder / f"message-{number}-{rank}"

    def has_died(self, rank: int) -> bool:
        """Never ask this of the calling rank: closing the file would drop its own lock."""
        try:
            with self.lock(rank).open() as file:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return True
        except OSError:
            return False
        return True


def write_whole(path: Path, content: bytes) -> None:
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    partial.write_bytes(content)
    partial.replace(path)


def write_json(path: Path, value: object) -> None:
    write_whole(path, json.dumps(value).encode())


def read_json(path: Path) -> Any:
    """Returns None if nobody has written the file yet."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None


def polling() -> Iterator[float]:
    """Goes on for ever, with growing pauses. Each item is the time since the first."""
    started, pause = time.monotonic(), 0.001
    while True:
        yield time.monotonic() - started
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
