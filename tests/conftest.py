import sys
from pathlib import Path

import pytest

from support import Shell

TOY = Path(__file__).parent / "unit" / "toy"


class ToyShell(Shell):
    """Runs the command with the toy system, in this interpreter."""

    system = "toy"

    def start(self, command, *arguments, **variables):
        system = ["--system", self.system] if command == "run" else []
        return super().start(command, *system, "--python", sys.executable, *arguments, **variables)


@pytest.fixture
def toy(tmp_path):
    return ToyShell(tmp_path, [sys.executable, TOY / "toy_system.py"], PYTHONPATH=str(TOY))


@pytest.fixture
def store(toy):
    toy.system = "store"
    return toy


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path, PYTHONPATH=str(TOY), SHARDPROOF_CACHE=str(tmp_path / "cache"))
