"""The main outputs, in full. After a change of wording, pass --snapshot-update."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from shardproof._cases.steps import Damage, Restore, Save
from shardproof._cli.commands import make_parser
from support import TOY_FOLDER, make_case, make_history
from written import command

CHECKPOINTS = Path(__file__).parents[2] / "fixtures" / "checkpoints"
# What differs from run to run, or from machine to machine.
VARYING = {
    re.escape(sys.executable): "python",
    re.escape(f"{TOY_FOLDER}/"): "",
    r"\b(in|came) \d+ s\b": r"\1 N s",
    r"(?i)(seed:? )\d+": r"\1N",
    r"shardproof(-kept-\w+|[a-z0-9_]{8})/": "shardproof-FOLDER/",
    r"(\.\d{9})\d+": r"\1",
    r"<!-- Written by .*": "",
}


class TextFile(SingleFileSnapshotExtension):
    _write_mode = WriteMode.TEXT
    file_extension = "txt"


@pytest.fixture
def matches(snapshot, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def matches(text):
        for pattern, replacement in {re.escape(f"{tmp_path}/"): "", **VARYING}.items():
            text = re.sub(pattern, replacement, text)
        assert f"{text.strip()}\n" == snapshot(extension_class=TextFile)

    return matches


def test_help(matches, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    matches(make_parser().format_help())


@pytest.mark.processes
@pytest.mark.parametrize("habit", ["numbered", "forgets-momentum", "never-saves"])
def test_check_resume(matches, habit):
    job = [sys.executable, TOY_FOLDER / "observed_script.py", "{dir}", "{steps}", habit]
    _, said = command("check-resume", "--scratch=.", "--", *job)
    said = re.sub(r"(?m)^  \.\.\. .*\n", "", said)  # A slow machine says that it is still working.
    matches(f"{said}\n{Path('shardproof-report/summary.md').read_text()}")


@pytest.mark.parametrize("is_damaged", [False, True], ids=["whole", "damaged"])
def test_inspect(matches, is_damaged):
    shutil.copytree(CHECKPOINTS / "0.8-2-ranks", "saves")
    if is_damaged:
        min(Path("saves").glob("*/*-keys")).unlink()
    matches(command("inspect", "saves")[1])


@pytest.mark.parametrize("columns", [0, 2], ids=["equal", "different"])
def test_diff(matches, columns):
    rows = np.arange(12, dtype="float32").reshape(3, 4)
    np.savez("before.npz", table=rows, bias=rows[0])
    np.savez("after.npz", table=rows * (np.arange(4) < 4 - columns), bias=rows[0])
    matches(command("diff", "before.npz", "after.npz")[1])


@pytest.mark.parametrize("fault", ["", "loses-negative"], ids=["holds", "broken"])
def test_replay(matches, toy, fault):
    matches(toy.replay(make_case(keys={"user": [-1, 2]}), TOY_FAULT=fault).stdout)


def test_history(matches, store):
    steps = 2, [1, 2], Save(), [1, 2], Save(label="last"), Damage(how="substitute", file="shard")
    case = make_history("damage", *steps, 1, Restore(of="last"), save_path="numbered")
    matches(store.replay(case, TOY_FAULT="no-checksum").stdout)
