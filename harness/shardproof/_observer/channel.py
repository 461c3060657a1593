"""The observer's end of the files through which it talks to the driver."""

from __future__ import annotations

import json
import os
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn

from shardproof._observer.records import BELL, HEARS, HEARTBEAT, SAYS

_SILENCE_SECONDS = 60
_exit = os._exit  # The observer replaces this function.


class Channel:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._name = os.path.join(folder, os.urandom(8).hex())
        self._answers = 0
        open(self._name + HEARS, "x").close()

    def tell(self, kind: str, content: Any) -> None:
        with open(self._name + SAYS, "a") as file:
            file.write(json.dumps([kind, content]) + "\n")

    def ask(self, kind: str, content: Any) -> str:
        """Ends the process if the driver is gone, since nothing else would on another host."""
        self.tell(kind, content)
        self._ring()
        asked = last_heard = time.monotonic()
        beat = None
        while True:
            try:
                # A network file system shows what is new only when a file is opened.
                with open(self._name + HEARS, "rb") as file:
                    file.seek(self._answers)
                    if answer := file.read(1):
                        self._answers += 1
                        return answer.decode()
                new_beat = os.stat(os.path.join(self.folder, "..", HEARTBEAT)).st_mtime_ns
            except FileNotFoundError:
                end_process()
            now = time.monotonic()
            if new_beat != beat:
                beat, last_heard = new_beat, now
            if now - last_heard > _SILENCE_SECONDS:
                end_process()
            time.sleep(min(0.02, max(0.0002, (now - asked) / 20)))

    def _ring(self) -> None:
        with suppress(OSError):  # On another host, the pipe has no reader.
            bell = os.open(os.path.join(self.folder, BELL), os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(bell, b".")
            finally:
                os.close(bell)


def end_process() -> NoReturn:
    """An exception would let the job save once more, or catch it and go on."""
    for stream in sys.stdout, sys.stderr:
        with suppress(Exception):
            stream.flush()
    _exit(0)
