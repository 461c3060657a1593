"""The gate, as a user's own command meets it."""

import os
import sys

import pytest

from shardproof._processes.gate import Gate, gate_variables
from shardproof._processes.preload import compile_library
from shardproof._processes.process import Process, tail

pytestmark = pytest.mark.processes

SCRIPT = """
import os, sys
os.chdir(sys.argv[1])
os.mkdir("../outside")
os.mkdir("a b")
if not os.fork():
    os.mkdir("/proc/self/cwd/forked")
    os._exit(0)
os.wait()
os.mkdir(sys.argv[1] + "/last")
"""


@pytest.mark.parametrize(("answer", "status"), [("go", 0), ("full", 1), ("none", 128 + 9)])
def test_an_operation_waits_for_its_answer(tmp_path_factory, answer, status):
    own = tmp_path_factory.mktemp("gate").resolve()
    (folder := own / "job").mkdir()
    variables = {**os.environ, "LD_PRELOAD": str(compile_library("gate", own))}
    variables |= gate_variables(own / "gate", folder)
    command, seen = [sys.executable, "-S", "-c", SCRIPT, folder], []
    gate = Gate(own / "gate")
    with Process(command, variables, own / "log", is_supervised=True) as process:
        with gate:
            while len(seen) < 3 and process.status() is None:
                if operation := gate.next_operation(0.05):
                    seen.append(operation)
                    assert not (folder / operation.path).exists()
                    if len(seen) < 3 or answer != "none":
                        gate.let_through(disk_is_full=len(seen) == 3 and answer == "full")
        assert process.status(patience=60) == status
    assert list(map(str, seen)) == ["mkdir a b", "mkdir forked", "mkdir last"]
    assert seen[0].process == seen[2].process != seen[1].process
    assert (folder / "last").exists() == (answer == "go")
    assert ("No space left" in tail(own / "log")) == (answer == "full")
