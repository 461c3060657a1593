"""Rank 0 starts this process. If a rank crashes, hangs or is left waiting, it says why.

It then has rank 0 exit with an error, upon which the launcher ends the job.
"""

import os
import select
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from shardproof._core.progress import printable
from shardproof._pytest_plugin.mpirun.files import JobFiles, polling, read_json

_POLL_SECONDS = 0.02
_SECONDS_TO_DUMP = 1  # For a rank to write its stack, when it crashes or reaches the hang limit.
_SECONDS_TO_EXIT = 3
_OWN_THREAD = "in _exit_unless_answered"
_LIBRARY_FRAMES = ("/_pytest/", "/pluggy/", "/hypothesis/", "/pytest/", "/shardproof/_")


class Watchdog:
    def __init__(self, files: JobFiles, size: int) -> None:
        self.stage: dict[str, Any] = {"test": "", "doing": "", "limit": None, "message": -1}
        self._files = files
        self._ranks = range(size)
        self._started = time.monotonic()
        self._failed_at: float | None = None

    def trouble(self) -> list[str]:
        """Returns lines, of which the first sums the trouble up.

        There are none while all is well.
        """
        now = time.monotonic()
        if (stage := read_json(self._files.stage) or self.stage) != self.stage:
            self.stage, self._started, self._failed_at = stage, now, None
        ends = {x: read_json(self._files.message(stage["message"], x)) for x in self._ranks}
        busy = [rank for rank, message in ends.items() if message is None]
        failed = {rank: x["failure"] for rank, x in ends.items() if x and x.get("failure")}
        failures = [f"Rank {rank} failed:\n{text}" for rank, text in failed.items()]
        self._failed_at = self._failed_at or (now if failed else None)
        if dead := [x for x in self._ranks if self._files.has_died(x) or self._is_dying(x)]:
            return [f"{_named(dead)} crashed or exited", *failures, *self._stacks(dead)]
        if busy and self._failed_at and now - self._failed_at > stage["grace"]:
            waiting = f"{_named(busy)} did not end within {stage['grace']:g} s of that"
            return [f"{_named(list(failed))} failed, and {waiting}", *failures]
        if busy and stage["limit"] and now - self._started > stage["limit"] + _SECONDS_TO_DUMP:
            advice = "If the test needs longer, give hang_limit to its shardproof_mpi marker."
            return [f"{_named(busy)} hung for {stage['limit']:g} s", *self._stacks(busy), advice]
        return []

    def _is_dying(self, rank: int) -> bool:
        path = self._files.stack(rank)
        if not (path.exists() and b"Fatal Python error" in path.read_bytes()):
            return False
        time.sleep(_SECONDS_TO_DUMP)
        return True

    def _stacks(self, ranks: list[int]) -> list[str]:
        stacks = []
        for rank in ranks:
            path = self._files.stack(rank)
            threads = path.read_text(errors="replace").split("\n\n") if path.exists() else []
            lines = "\n\n".join(x for x in threads if _OWN_THREAD not in x).splitlines()
            own = [line for line in lines if not any(x in line for x in _LIBRARY_FRAMES)]
            own = [line for line in own if not line.startswith("Extension modules:")]
            stacks.append(f"Rank {rank}:\n" + ("\n".join(own) or "It left no traceback."))
        return stacks


def main(folder: str, size: str, junit: str, pipe: str) -> int:
    # The launcher signals the whole job when a rank dies, which is when there is most to say.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    watchdog, rank_0 = Watchdog(JobFiles(Path(folder)), int(size)), os.getppid()
    os.write(int(pipe), b"1")
    while not (trouble := watchdog.trouble()):
        if select.select([sys.stdin], [], [], _POLL_SECONDS)[0] and sys.stdin.read():
            os.write(int(pipe), b"1")
            return 0
    test, doing = watchdog.stage["test"], watchdog.stage["doing"]
    text = printable("\n\n".join([f"{trouble[0]}, {doing}".strip(", "), *trouble[1:]]))
    try:
        with suppress(OSError):  # The launcher may have gone.
            print(f"\nFAILED {printable(test)}\nshardproof ends the job: {text}", flush=True)
        if junit:
            _write_junit(Path(junit), test, trouble[0], text)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    # Rank 0 exits when it finds its pipe closed, but cannot while a call holds Python's lock.
    os.close(int(pipe))
    for waited in polling():
        if os.getppid() != rank_0:
            break
        if waited > _SECONDS_TO_EXIT:
            os.kill(rank_0, signal.SIGKILL)
            break
    return 1


def _named(ranks: list[int]) -> str:
    return f"{'ranks' if len(ranks) > 1 else 'rank'} {', '.join(map(str, ranks))}"


def _write_junit(path: Path, test: str, summary: str, text: str) -> None:
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name="pytest", tests="1", failures="1")
    file, _, name = printable(test).partition("::")
    module = file.removesuffix(".py").replace("/", ".")
    case = ElementTree.SubElement(suite, "testcase", classname=module, name=name)
    ElementTree.SubElement(case, "failure", message=summary).text = text
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(suites).write(path, "utf-8", xml_declaration=True)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
