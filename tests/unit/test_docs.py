import re
import runpy
from pathlib import Path

from shardproof._jobs.environments import folder_of
from shardproof._systems.tfra.releases import TFRA_08


def test_the_page_of_known_findings_is_not_stale():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "write_findings_page.py"))
    assert script["PAGE"].read_text() == script["page"](), "run make docs"


def test_the_example_workflow_caches_an_environment_with_its_interpreter(shell):
    workflow = (Path(__file__).parents[2] / "examples/github-actions/shardproof.yml").read_text()
    settings = dict(re.findall(r"^ +(\w+): (.*)$", workflow, re.MULTILINE))
    assert settings["UV_PYTHON_INSTALL_DIR"].startswith(f"{settings['SHARDPROOF_CACHE']}/")
    assert workflow.index("apt-get update") < workflow.index("apt-get install")
    assert "shardproof env key" in workflow
    assert "outputs.key" in settings["key"]
    assert shell.run("env", "key", "tfra-0.8").stdout.strip() == folder_of(TFRA_08).name
