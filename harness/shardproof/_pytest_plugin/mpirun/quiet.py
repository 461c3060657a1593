"""Keeps all ranks but rank 0 from printing pytest's report, in a session with tests for mpirun."""

import sys
from typing import Any

import pytest

NAME = "shardproof-output"


class HeldOutput:
    """This stream holds its text until collection shows whether the text is to be printed."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self._held: list[str] | None = []
        self._is_dropped = False

    def write(self, text: str) -> int:
        if self._held is not None:
            self._held.append(text)
        elif not self._is_dropped:
            self.stream.write(text)
        return len(text)

    def drop(self) -> None:
        self._held, self._is_dropped = None, True

    def release(self) -> None:
        held, self._held = self._held, None
        self.write("".join(held or ()))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


class OutputHolder:
    """Make it before pytest's terminal reporter, which then takes the held stream for its own."""

    def __init__(self) -> None:
        self.output = HeldOutput(sys.stdout)
        sys.stdout = self.output

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if isinstance(sys.stdout, HeldOutput):
            sys.stdout = self.output.stream

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self) -> None:
        self.output.release()

    def pytest_unconfigure(self) -> None:
        self.pytest_sessionstart()
        self.output.release()
