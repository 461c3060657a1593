import sys

import pytest

from shardproof._core.shipped import SUITES_FOLDER
from support import assert_refused, make_case


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "required: COMMAND"),
        (["run", "--sed", "1"], "unrecognized arguments: --sed"),
        (["run", "--max-ranks", "0"], "--max-ranks: '0' is not a whole number from 1 to 64"),
        (["run", "--budget", "nan"], "--budget"),
        (["run", "--system", "nope"], "unknown system 'nope'"),
        (["run", "--suite", "nope"], "choose from round-trip"),
        (["run", "--env", "nope"], "unknown environment 'nope'"),
        (["run", "--env", "tfra-0.8", "--python", sys.executable], "not both"),
        (["run", "--env", "tfra-0.6"], "tfra-horovod is not applicable in tfra-0.6"),
        (["run", "--suite", "upgrade"], "needs --restore-env"),
        (["accept", "nope"], "cannot read the report"),
        (["run", "--python", "nope"], "--python 'nope' is not a program"),
        (["run", "--python", ""], "--python '' is not a program"),
        (["run", "--python", sys.executable], "No module named 'horovod'"),
        (["run", "--ledger", "nope"], "is not a folder"),
        (["run", "--launcher", "nope"], "nope was not found"),
        (["run", "--out", "/dev/null/x"], "--out"),
        (["replay", "nope.json"], "cannot read the case nope.json: No such file"),
        (["env", "path", "nope"], "unknown environment 'nope'"),
    ],
)
def test_bad_usage_gets_one_message_and_status_2(shell, arguments, cause):
    assert_refused(shell.run(*arguments), cause)


def test_no_mpirun(shell):
    assert_refused(shell.run("run", PATH=str(shell.folder)), "apt-get install openmpi-bin")


def test_a_case_that_its_system_cannot_run_is_refused(shell):
    case = make_case(system="tfra-horovod", optimizer="lion")
    assert_refused(shell.replay(case), "has no optimizer 'lion'")


def test_listing_creates_nothing(shell):
    assert "tfra-horovod" in shell.run("systems").stdout
    assert "(not created)" in shell.run("env", "list").stdout
    assert not list(shell.folder.iterdir())


@pytest.mark.processes
def test_the_users_pytest_setup_does_not_change_a_run(toy):
    (toy.folder / "pytest.ini").write_text("[pytest]\naddopts = --nope")
    (toy.folder / "conftest.py").write_text("raise SystemExit(9)")
    assert toy.replay(make_case(), PYTEST_ADDOPTS="-k nothing").report["cases"] == 1


@pytest.mark.parametrize(("fault", "status"), [("", 0), ("raises", 1), ("untrainable", 2)])
def test_plain_pytest_runs_the_suites(shell, fault, status):
    shell.command = [sys.executable, "-m", "pytest", "-p", "toy_system", "-p", "no:cacheprovider"]
    flags = {"system": "toy", "python": sys.executable, "max-ranks": 1, "examples": 1}
    options = [f"--shardproof-{name}={value}" for name, value in flags.items()]
    result = shell.run(SUITES_FOLDER, "-k", "chain", *options, TOY_FAULT=fault)
    assert result.status == status, result
    assert [suite["name"] for suite in result.report["suites"]] == ["chain"]
    assert ("1 passed" in result.stdout) == (status == 0)


def test_the_plugin_is_light_when_no_suite_is_collected(shell):
    test = "import sys\ndef test(): assert not {'pydantic', 'numpy'} & set(sys.modules)"
    (shell.folder / "test_other.py").write_text(test)
    shell.command = [sys.executable, "-m", "pytest"]
    assert shell.run("--shardproof-seed=1").status == 0
