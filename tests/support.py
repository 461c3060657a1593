"""Helpers for tests that use shardproof as a user does."""

import json
import os
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import psutil

from shardproof._cases.case import Case, Model, Table
from shardproof._cases.steps import Restore, Save, Start, Train
from shardproof._processes.mpi import STANDALONE_VARIABLES

MARK = "SHARDPROOF_TEST_MARK"
FAULTS_FOLDER = Path(__file__).parent / "faults"
TOY_FOLDER = Path(__file__).parent / "unit" / "toy"


def make_case(ranks=(2, 3), keys=None, suite="round-trip", system="toy", after=(), **model):
    keys = {"user": [1, 2, 3, 4]} if keys is None else keys
    steps = [Start(ranks=ranks[0]), Train(keys=keys), Save()]
    slots = model.pop("slots", "before")
    for count in ranks[1:]:
        steps += [Start(ranks=count), Restore(slots=slots), Save()]
    if len(ranks) > 1:
        steps.pop()
    model = {"tables": [Table(name=name, dim=2) for name in keys], "optimizer": "adam", **model}
    return Case(system=system, suite=suite, model=Model(**model), steps=[*steps, *after])


# It is for the toy's fault "loses-item".
TOY_ENTRY = {
    "format": 1,
    "id": "toy-loses-item",
    "title": "A table named item is lost",
    "systems": ["toy"],
    "releases": ["1.0"],
    "severity": "silent",
    "workaround": "Give it another name.",
    "symptoms": [{"kind": "missing-rows", "rows": "all"}],
    "trigger": {"table.name": "item"},
    "case": make_case(ranks=[1, 1], keys={"item": [1]}).model_dump(),
}


def write_ledger(shell, entry):
    """Makes the entry the user's own ledger."""
    (shell.folder / "shardproof-ledger").mkdir()
    (shell.folder / "shardproof-ledger" / "entry.json").write_text(json.dumps(entry))


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    out: Path

    @property
    def report(self):
        return json.loads((self.out / "report.json").read_text())

    def findings(self, status="new"):
        return [each for each in self.report["findings"] if each["status"] == status]

    def case_of(self, finding):
        return Case.model_validate_json((self.out / finding["case"]).read_text())

    def __repr__(self):
        return f"status {self.status}\n{self.stdout}\n{self.stderr}"


# For a standalone script, which starts its own ranks.
ON_LOOPBACK = {**STANDALONE_VARIABLES, "GLOO_SOCKET_IFNAME": "lo"}


class Shell:
    """Runs commands in a folder, and fails if one leaves a process behind."""

    def __init__(self, folder, command=(sys.executable, "-m", "shardproof"), **variables):
        self.folder = folder
        self.out = folder / "shardproof-report"
        self.command = list(command)
        self.variables = {
            **os.environ,
            "GITHUB_STEP_SUMMARY": "",
            MARK: uuid.uuid4().hex,
            **variables,
        }

    def start(self, *arguments, **variables):
        return subprocess.Popen(
            [*self.command, *map(str, arguments)],
            cwd=self.folder,
            env=self.variables | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process):
        try:
            stdout, stderr = process.communicate(timeout=900)
        finally:
            process.kill()
        wait_until(lambda: not self.processes(), "every process has ended")
        return Result(process.returncode, stdout, stderr, self.out)

    def run(self, *arguments, **variables):
        return self.finish(self.start(*arguments, **variables))

    def write(self, case):
        (self.folder / "case.json").write_text(case.model_dump_json())
        return "case.json"

    def replay(self, case, *arguments, **variables):
        flags = ["--out", "shardproof-report", *arguments]
        return self.run("replay", self.write(case), *flags, **variables)

    def processes(self):
        return [
            process
            for process in psutil.process_iter(["environ", "name"])
            if (process.info["environ"] or {}).get(MARK) == self.variables[MARK]
        ]


class ToyShell(Shell):
    """Runs the command with the toy system, in this interpreter."""

    system = "toy"

    def __init__(self, folder):
        command = [sys.executable, TOY_FOLDER / "toy_system.py"]
        super().__init__(folder, command, PYTHONPATH=str(TOY_FOLDER))

    def with_toy_flags(self, command, *arguments):
        python = ["--python", sys.executable]
        flags = {"run": ["--system", self.system, *python], "replay": python}
        return [command, *flags.get(command, []), *arguments]

    def start(self, *arguments, **variables):
        return super().start(*self.with_toy_flags(*arguments), **variables)


def shell_with_faults(folder):
    """Its commands plant the fault that PLANTED_FAULT names."""
    return Shell(folder, PYTHONPATH=str(FAULTS_FOLDER))


def wait_until(condition, what):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(0.02)


def assert_refused(result, cause):
    assert result.status == 2, result
    assert cause in result.stderr
    assert result.stderr.count("shardproof: ") == 1
    assert "Traceback" not in result.stderr + result.stdout


def make_history(suite, *steps, system="store", spelling=None, optimizer="sgd", **options):
    """A number starts a job of so many ranks, and a list trains those keys."""

    def expand(step):
        if isinstance(step, int):
            return Start(ranks=step)
        return Train(keys={"user": step}) if isinstance(step, list) else step

    model = Model(tables=[Table(name="user", dim=2)], optimizer=optimizer, options=options)
    steps = list(map(expand, steps))
    return Case(system=system, suite=suite, spelling=spelling, model=model, steps=steps)


HOSTILE = "</script><b>|`x`[a](b)@me"


def hostile_report(toy):
    """A table's name is markup, and a rank's log is full of control characters."""
    case = make_case(keys={HOSTILE: [-1, 2]})
    report = toy.replay(case, TOY_FAULT="loses-negative").report
    log = {"job": 1, "rank": 0, "text": "\x1b[31m\x00\x07\r</pre><img src=x>\n```\n\u202e"}
    report["findings"][0]["exhibits"]["logs"] = [log]
    report["findings"][0]["differences"][0]["log"] = log["text"]
    report["undecided"] = [{"reason": log["text"]}]
    return report


def with_findings(report, count):
    first = report["findings"][0]
    kinds = [("known", "crash"), ("new", "crash"), ("known", "silent"), ("new", "silent")]
    copies = [
        {**first, "id": f"finding-{at}", "status": kinds[at % 4][0], "severity": kinds[at % 4][1]}
        for at in range(count)
    ]
    return {**report, "findings": copies}


def rebuild(shell, report, name="elsewhere", **variables):
    """Every output, from report.json alone."""
    folder = shell.folder / name
    folder.mkdir()
    (folder / "report.json").write_text(json.dumps(report))
    result = shell.run("report", name, **variables)
    assert result.status == 0, result
    return folder
