"""`check_resume`, `inspect` and `diff` as Python functions."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import shardproof
from shardproof._cli.commands import parse
from shardproof.results import RowCount, UsageError
from support import TOY_FOLDER
from written import command

CHECKPOINTS = Path(__file__).parents[2] / "fixtures" / "checkpoints"
JOB = [sys.executable, TOY_FOLDER / "observed_script.py", "{dir}", "{steps}"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_importing_the_package_loads_no_other():
    code = "import sys; before = set(sys.modules); import shardproof, shardproof.results; "
    code += "print(*{x.partition('.')[0] for x in set(sys.modules) - before})"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert set(loaded) - sys.stdlib_module_names == {"shardproof"}


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (shardproof.check_resume, ["check-resume", "a"]),
        (shardproof.inspect, ["inspect", "a"]),
        (shardproof.diff, ["diff", "a", "b"]),
    ],
)
def test_each_flag_is_a_keyword(function, words):
    others = {"command", "command_line", "json", "words", "checkpoints", "first", "second"}
    others |= {"partition"} if function is shardproof.diff else set()
    assert set(inspect.signature(function).parameters) - others == set(vars(parse(words))) - others


def test_a_diff_names_the_rows_that_differ():
    rows = np.zeros((5, 2), "float32")
    np.savez("-a.npz", table=rows, same=rows)
    rows[3, 1] = 0.5
    np.savez("b.npz", emb=rows, same=rows * 0)
    result = shardproof.diff("-a.npz", Path("b.npz"), rename={"^emb$": "table"})
    (part,) = result.differing
    assert (part.name, part.changed, part.largest_change) == ("table", RowCount(1, (3,)), 0.5)
    assert (result.verdict, result.exit_status, result.passed) == ("different", 1, False)
    with pytest.raises(AssertionError, match="1 changed, such as 3"):
        result.assert_passed()
    shardproof.diff("-a.npz", "b.npz", only=["same"]).assert_passed()
    shardproof.diff("-a.npz", "b.npz", only="same").assert_passed()


@pytest.mark.parametrize("folder", sorted(CHECKPOINTS.iterdir()), ids=lambda path: path.name)
def test_the_functions_agree_with_the_commands(folder):
    for result, words in [
        (shardproof.inspect(folder), ["inspect", folder]),
        (shardproof.diff(folder, CHECKPOINTS / "dcp"), ["diff", folder, CHECKPOINTS / "dcp"]),
    ]:
        status, said = command(*words)
        assert (result.exit_status, result.text.splitlines()[-1]) == (status, said.splitlines()[-1])


def test_an_inspection_lists_tables_and_problems():
    result = shardproof.inspect(CHECKPOINTS / "0.8-long-string")
    assert (result.verdict, result.tables[0].slot) == ("problems", None)
    assert "memory addresses" in result.notes.problems[0]


def test_an_undecided_check_has_not_passed_and_no_result_is_true():
    Path("notes.txt").write_text("no weights")
    Path("state.json").write_text('{"step": 1}')
    result = shardproof.inspect(".")
    assert (result.verdict, result.exit_status, result.passed) == ("incomplete", 2, False)
    with pytest.raises(AssertionError, match="UNDECIDED"):
        result.assert_passed()
    with pytest.raises(TypeError, match="no truth value"):
        assert result


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: shardproof.inspect("absent"), "absent"),
        (lambda: shardproof.inspect(".", dim={"user": 0}), "--dim"),
        (lambda: shardproof.diff("a", "b", rename={"(": ""}), "no renaming"),
        (lambda: shardproof.check_resume("python train.py"), "must have {dir}"),
        (lambda: shardproof.check_resume("python 'train.py"), "cannot be split"),
        (lambda: shardproof.check_resume([]), "COMMAND"),
        (lambda: shardproof.check_resume(JOB, ranks=0), "--ranks"),
    ],
)
def test_bad_arguments_raise(call, cause):
    with pytest.raises(UsageError, match=cause):
        call()
    assert not os.listdir()


@pytest.mark.processes
def test_a_check_leaves_nothing_unless_it_is_given_a_folder(tmp_path):
    result = shardproof.check_resume([*JOB, "forgets-momentum"], scratch="scratch", steps=8)
    (finding,) = result.findings
    assert (result.verdict, finding.id, finding.is_accepted) == ("broken", "lost-state", False)
    assert "saved, but not loaded" in finding.details[0]
    assert (result.page, [x for x in tmp_path.rglob("*") if x.name != "scratch"]) == (None, [])
    result = shardproof.check_resume(JOB, resume_with=["--from={checkpoint}"], out="report")
    result.assert_passed()
    assert "trains as if it never stopped" in result.checked[-1]
    assert "Holds" in result.page.read_text()
