import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from reproductions.advice import SHIPPED, advice_for, entries_advised_on, entries_of_failures
from shardproof._cases.case import Case
from shardproof._cli.commands import make_parser
from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._ledger.ledger import load_ledger
from shardproof._processes.environments import folder_of
from shardproof._systems.tfra.releases import TFRA_08

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def blocks(language, *pages):
    pattern = rf"^```{language}\n(.*?)^```"
    return [x for page in pages for x in re.findall(pattern, page.read_text(), re.M | re.S)]


def test_no_generated_page_is_stale(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    for path, text in runpy.run_path(str(ROOT / "scripts/write_reference.py"))["pages"]().items():
        assert path.read_text() == text, "run make docs"


def test_the_index_leads_to_every_page():
    linked = set(re.findall(r"\]\((.*?)\)", (ROOT / "docs/index.md").read_text()))
    assert linked == {str(x.relative_to(ROOT / "docs")) for x in ROOT.glob("docs/*/*.md")}


def test_the_readme_counts_the_known_bugs():
    bugs = [each for each in load_ledger([LEDGER_FOLDER]) if each.category == "bug"]
    assert f"[{len(bugs)} bugs]" in (ROOT / "README.md").read_text()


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
    cases = [Case(**json.loads(x)) for x in blocks("json", *PAGES) if '"steps"' in x]
    assert len(parsed) > 20
    assert len(cases) == 2


@pytest.mark.parametrize(
    ("page", "example"),
    [
        ("tutorials/quick-start.md", "quick-start/train.py"),
        ("guides/own-model.md", "pytorch/clicks.py"),
        ("guides/adapters.md", "adapter/row_store_system.py"),
    ],
)
def test_the_code_of_a_page_is_that_of_the_tested_example(page, example):
    assert blocks("python", ROOT / "docs" / page)[0] in (ROOT / "examples" / example).read_text()


def test_the_code_of_the_mpirun_guide_is_that_of_the_tested_example():
    example = (ROOT / "examples/mpirun/test_rollback.py").read_text()
    assert [x in example for x in blocks("python", ROOT / "docs/guides/mpirun.md")] == [True] * 3


@pytest.mark.parametrize(
    ("fault", "summary"),
    [("", "2 passed"), pytest.param("everyone-owns", "2 failed", marks=pytest.mark.extended)],
)
def test_the_guide_to_properties(shell, fault, summary):
    for number, code in enumerate(blocks("python", ROOT / "docs/guides/own-property.md")):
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


def test_the_key_for_a_cache_is_the_name_of_the_environments_folder(shell):
    assert shell.run("env", "key", "tfra-0.8").stdout.strip() == folder_of(TFRA_08).name


@pytest.mark.parametrize("system", SHIPPED, ids=lambda system: system.name)
def test_a_guide_has_tested_advice_for_every_finding_of_its_release(system):
    release = max(each.release for each in system.environments)
    entries = load_ledger([LEDGER_FOLDER])
    own = {each.id for each in entries if system.name in each.systems and release in each.releases}
    assert own - entries_of_failures() <= advice_for(system.name).keys()
    assert entries_advised_on(system.name) <= own
