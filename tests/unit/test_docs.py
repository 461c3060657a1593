import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from reproductions.advice import SHIPPED, advice_for, linked_entries
from shardproof._cases.case import Case
from shardproof._cli.commands import make_parser
from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._ledger.ledger import load_ledger
from shardproof._processes.environments import folder_of
from shardproof._systems.tfra.releases import TFRA_08

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language, *pages):
    pattern = rf"^```{language}\n(.*?)^```"
    return [x for page in pages for x in re.findall(pattern, page.read_text(), re.M | re.S)]


@pytest.mark.parametrize("name", ["findings", "python"])
def test_a_generated_page_is_not_stale(name):
    script = runpy.run_path(str(ROOT / "scripts" / f"write_{name}_page.py"))
    assert script["PAGE"].read_text() == script["page"](), "run make docs"


def test_every_link_leads_somewhere():
    for page in PAGES:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]
            assert anchor in anchors, (page, path)


def test_every_command_parses_and_every_case_is_valid():
    lines = "\n".join(blocks("sh", *PAGES)).replace("\\\n", "").splitlines()
    commands = [x.partition("&&")[0] for x in lines if x.startswith("shardproof ")]
    parsed = [make_parser().parse_args(shlex.split(x, comments=True)[1:]) for x in commands]
    cases = [Case(**json.loads(x)) for x in blocks("json", *PAGES) if x.startswith("{")]
    assert len(parsed) > 20
    assert len(cases) == 2


def test_the_code_of_the_pytorch_guide_is_that_of_the_tested_example():
    example = (ROOT / "examples/pytorch/clicks.py").read_text()
    assert blocks("python", ROOT / "docs/pytorch.md")[0] == example


def test_the_code_of_the_mpirun_guide_is_that_of_the_tested_example():
    example = (ROOT / "examples/mpirun/test_rollback.py").read_text()
    assert [x in example for x in blocks("python", ROOT / "docs/mpirun.md")] == [True] * 3


@pytest.mark.parametrize(
    ("fault", "summary"),
    [("", "2 passed"), pytest.param("everyone-owns", "2 failed", marks=pytest.mark.extended)],
)
def test_the_guide_to_properties(shell, fault, summary):
    for number, code in enumerate(blocks("python", ROOT / "docs/own-property.md")):
        assert len(code.splitlines()) <= 15
        (shell.folder / f"test_{number}.py").write_text(code)
    (shell.folder / "pyproject.toml").write_text("[tool.shardproof]\nsuite = ['chain']")
    shell.command = [sys.executable, "-m", "pytest", "-p", "toy_system", "--hypothesis-seed=1"]
    flags = ["system=store", f"python={sys.executable}", "max-ranks=2", "examples=1", "seed=1"]
    options = [f"--shardproof-{each}" for each in [*flags, "shrink-budget=0", "fail-fast"]]
    result = shell.run(*options, TOY_FAULT=fault)
    assert (result.status, summary in result.stdout) == (int(bool(fault)), True), result
    assert [each["name"] for each in result.report["suites"]] == ["own-round-trip"]
    assert ("case=<a case with" in result.stdout) == bool(fault)  # And not all its keys.


def test_the_example_workflow_caches_an_environment_with_its_interpreter(shell):
    workflow = (ROOT / "examples/github-actions/shardproof.yml").read_text()
    settings = dict(re.findall(r"^ +(\w+): (.*)$", workflow, re.MULTILINE))
    assert settings["UV_PYTHON_INSTALL_DIR"].startswith(f"{settings['SHARDPROOF_CACHE']}/")
    assert workflow.index("apt-get update") < workflow.index("apt-get install")
    assert "shardproof env key" in workflow
    assert "outputs.key" in settings["key"]
    assert shell.run("env", "key", "tfra-0.8").stdout.strip() == folder_of(TFRA_08).name


@pytest.mark.parametrize("system", SHIPPED, ids=lambda system: system.name)
def test_a_guide_has_tested_advice_for_every_finding_of_its_release(system):
    release = max(each.release for each in system.environments)
    entries = load_ledger([LEDGER_FOLDER])
    own = {each.id for each in entries if system.name in each.systems and release in each.releases}
    assert own - linked_entries("Failed saves") <= advice_for(system.name).keys()
    assert linked_entries(f"`{system.name}`") <= own
