import json

import pytest

from shardproof._cli import main
from simulation.command import InProcessShell
from support import TOY_FOLDER, Shell, ToyShell


def pytest_itemcollected(item):
    if {"shell", "project"} & set(item.fixturenames):
        item.add_marker("processes")


@pytest.fixture
def toy(tmp_path, request):
    """The command runs in this process, unless the test has the marker `processes`."""
    return (ToyShell if request.node.get_closest_marker("processes") else InProcessShell)(tmp_path)


@pytest.fixture
def few_spare_cases(monkeypatch):
    monkeypatch.setattr("shardproof._search.mix._SPARE_CASES", 3)


@pytest.fixture
def store(toy):
    toy.system = "store"
    return toy


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path, PYTHONPATH=str(TOY_FOLDER), SHARDPROOF_CACHE=str(tmp_path / "cache"))


@pytest.fixture
def ask(capsys):
    """Runs `inspect` or `diff` twice, for its status, its words and its JSON."""

    def ask(*arguments):
        arguments = list(map(str, arguments))
        status = main(arguments)
        said = "".join(capsys.readouterr())
        assert main([*arguments, "--json"]) == status
        printed = capsys.readouterr().out
        return status, said, json.loads(printed or "null")

    return ask
