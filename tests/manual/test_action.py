"""The GitHub Action: actionlint on its files, and its own steps on a real job and library."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import yaml

from support import Shell

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
HOSTILE = '$(touch pwned) `touch pwned` "; touch pwned; # \n::error::x'


class Runner:
    """Runs the action's scripts as GitHub would, and notes what its other steps are given."""

    def __init__(self, folder, installed=None):
        self.workspace, self.temporary = folder / "workspace", folder / "temporary"
        self.workspace.mkdir()
        self.temporary.mkdir()
        self.summary, self.used = folder / "summary.md", {}
        self._installed = installed

    def run(self, **inputs):
        values = {f"inputs.{k}": v.get("default", "") for k, v in ACTION["inputs"].items()}
        values |= {f"inputs.{k}": v for k, v in {"python": sys.executable, **inputs}.items()}
        self.values, result = values, None
        for step in ACTION["runs"]["steps"]:
            is_due = self._holds(step["if"]) if "if" in step else not (result and result.status)
            values[f"steps.{step.get('id')}.outcome"] = "success" if is_due else "skipped"
            if is_due and "uses" in step:
                self.used[step["uses"].partition("@")[0]] = self._filled(step["with"])
            elif is_due and " install " in step["run"] and self._installed:
                Path(values["steps.prepare.outputs.plan"]).with_name("venv").symlink_to(
                    self._installed
                )
            elif is_due:
                result = self._run_script(step)
        return result

    def _run_script(self, step):
        (outputs := self.temporary / "outputs").write_text("")
        variables = {
            "GITHUB_ACTION_PATH": str(ROOT),
            "GITHUB_OUTPUT": str(outputs),
            "GITHUB_STEP_SUMMARY": str(self.summary),
            "RUNNER_TEMP": str(self.temporary),
        }
        shell = Shell(self.workspace, ["bash", "-eo", "pipefail", "-c"], **variables)
        result = shell.run(step["run"], **self._filled(step["env"]))
        for name, _, value in (x.partition("=") for x in outputs.read_text().splitlines()):
            self.values[f"steps.{step['id']}.outputs.{name}"] = value
        result.out = Path(self.values.get("steps.prepare.outputs.report", ""))
        return result

    def _filled(self, settings):
        return {name: self.values[text.strip("${ }")] for name, text in settings.items()}

    def _holds(self, condition):
        always, *tests = condition.split(" && ")
        assert always == "always()"
        parts = (re.fullmatch(r"(\S+) ([=!])= '(\w+)'", each).groups() for each in tests)
        return all((self.values.get(x) == value) == (sign == "=") for x, sign, value in parts)


@pytest.fixture
def runner(tmp_path):
    """It uses the shardproof of the tests, so that only one test has to wait for pip."""
    return Runner(tmp_path, Path(sys.prefix))


def test_actionlint_accepts_the_example_and_the_steps(tmp_path):
    workflows = tmp_path / ".github" / "workflows"
    workflows.mkdir(parents=True)
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    shutil.copy(ROOT / "action.yml", tmp_path)
    example = (ROOT / "examples/github-actions/shardproof.yml").read_text()
    (workflows / "example.yml").write_text(example.replace("OWNER/shardproof@main", "./"))
    # It checks the steps of a workflow, but not those of an action.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-24.04", "steps": ACTION["runs"]["steps"]}
    steps = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
    (workflows / "steps.yml").write_text(json.dumps(steps))
    assert (result := Shell(tmp_path, ["actionlint"]).run()).status == 0, result
    (workflows / "example.yml").write_text(
        example.replace("OWNER/shardproof@main", "./").replace("flags:", "flag:")
    )
    assert 'input "flag" is not defined' in Shell(tmp_path, ["actionlint"]).run().stdout


def test_it_installs_itself_and_fails_on_a_lost_slot(tmp_path):
    runner = Runner(tmp_path)
    shutil.copy(ROOT / "examples/quick-start/train.py", runner.workspace)
    result = runner.run(
        command=f"python train.py {{dir}} {shlex.quote(HOSTILE)}", flags="--steps 8"
    )
    assert (result.status, result.findings()[0]["id"]) == (1, "lost-state"), result
    assert shlex.split(result.report["releases"][0])[-1] == HOSTILE
    assert [each.name for each in runner.workspace.iterdir()] == ["train.py"]
    assert "slot 'exp_avg'" in runner.summary.read_text()
    assert Path(runner.used["actions/upload-artifact"]["path"], "report.html").exists()
    assert runner.used["actions/cache/save"] == runner.used["actions/cache/restore"]
    assert list(Path(runner.used["actions/cache/save"]["path"]).glob("*/rich-*.whl"))


def test_it_compares_a_checkout_with_its_base(runner):
    module = Path("torch/distributed/checkpoint/state_dict_loader.py")
    fault = "\n\ndef load(*arguments, **keywords):\n    pass\n"
    source = Path(sysconfig.get_path("purelib"), module).read_text()
    (runner.workspace / module).parent.mkdir(parents=True)
    (runner.workspace / module).write_text(source + fault)
    flags = f"--system torch --python {sys.executable} --overlay . --quick --fail-fast"
    result = runner.run(against=sys.executable, flags=f"{flags} --shrink-budget 0 --seed 1")
    assert (result.status, "REGRESSION" in result.stdout) == (1, True), result
    assert "### Regressions" in runner.summary.read_text()


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({}, "give either"),
        ({"command": "a", "against": "b"}, "give either"),
        ({"command": "python 'train.py"}, "cannot be split"),
        ({"command": "a", "working-directory": HOSTILE}, "is not a folder"),
        ({"against": HOSTILE}, "--against"),
        ({"against": "tfra-0.8", "flags": "$(touch pwned)"}, "unrecognized arguments"),
    ],
)
def test_a_bad_input_stays_text_and_nothing_is_cached(runner, inputs, cause):
    result = runner.run(**inputs)
    assert (result.status, cause in result.stderr) == (2, True), result
    assert "\n::error" not in result.stderr
    assert not list(runner.workspace.iterdir())
    assert "actions/cache/save" not in runner.used


def test_the_key_of_the_cache_follows_the_environments_alone(runner):
    def key(flags):
        runner.run(against="nothing", flags=flags)
        return runner.used["actions/cache/restore"]["key"]

    assert key("--system torch --seed 1") == key("--seed 2 --system torch") != key("--system keras")
