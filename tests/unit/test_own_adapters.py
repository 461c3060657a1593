"""A user's own system and settings, by way of the example adapter."""

import shutil
import sys
from pathlib import Path

import pytest

from support import Shell, assert_refused, wait_until

BRIEF = ["--suite", "round-trip", "--max-ranks", 1, "--examples", 1, "--seed", 1]
SYSTEM = ["--system", "row_store_system:SYSTEM"]


@pytest.fixture
def project(tmp_path):
    shutil.copytree(
        Path(__file__).parents[2] / "examples" / "adapter", tmp_path, dirs_exist_ok=True
    )
    return Shell(tmp_path, [Path(sys.executable).with_name("shardproof")])


def change(project, module, old, new):
    path = project.folder / f"{module}.py"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_pytest_runs_the_example_and_a_finding_replays(project):
    tests = Shell(project.folder, [sys.executable, "-m", "pytest", "--shardproof-seed=1"])
    assert "4 passed" in tests.run().stdout
    change(project, "row_store", 'self.steps = int(arrays["steps"])', "pass")
    result = tests.run("-k", "round-trip", "--shardproof-fail-fast")
    (finding,) = result.findings()
    assert (result.status, "counter 'steps'" in finding["title"]) == (1, True)
    assert project.run(*finding["replay"].split()[1:]).status == 1
    assert_refused(project.run("replay", result.out / finding["case"]), "give the --system")
    assert finding["exhibits"]["why_no_script"] == "row-store has no recipe for one"


def test_a_system_registered_by_entry_point(project):
    package = project.folder / "row_store-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: row-store\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(f"[shardproof.systems]\nrow-store = {SYSTEM[1]}\n")
    installed = {"PYTHONPATH": str(project.folder)}
    assert "row-store:" in project.run("systems", **installed).stdout
    assert project.run("run", "--system", "row-store", *BRIEF, **installed).status == 0


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("def lookup(", "def look_up(", "lacks the method lookup(self, table, keys)"),
        ("checkpoint: str, save_path: str", "path: str", "restore should be restore(self, chec"),
        ("def versions", "def version", "lacks versions()"),
        ('{"row-store": ', '{"store": ', "must have the entry 'row-store'"),
        ("return prefix", "return Path(prefix)", "save must return the checkpoint's path"),
        ('"counter"', '"count"', "export must give a replica a role"),
        ('"tables": tables', '"tables": []', "table 'user' does not exist"),
        (', ("squares", self.shard.squares)', "", "has 0 slots, but should have 1"),
        ("self.shard.steps)]", "1)]", "counter 'steps' is as it was saved"),
        ('"float32"))\n', '"float32") ** 0)\n', "all rows of table 'user' are alike"),
    ],
)
def test_a_malformed_or_blind_adapter_is_refused(project, old, new, cause):
    change(project, "row_store_adapter", old, new)
    result = project.run("run", *SYSTEM, *BRIEF)
    assert (result.status, cause in result.stderr) == (2, True), result


def test_the_self_check_is_the_first_case(project):
    change(project, "row_store_adapter", "import numpy as np", "import numpy as np\nimport os")
    built = "        open(os.environ['NOTE'], 'a').write('.')\n"
    change(project, "row_store_adapter", "ranks: int) -> None:\n", f"ranks: int) -> None:\n{built}")
    note = project.folder / "note"
    result = project.run("run", *SYSTEM, "--quick", "--max-ranks", 1, NOTE=str(note))
    assert (result.status, result.report["cases"], note.read_text()) == (0, 1, ".."), result


def test_a_signal_during_the_self_check_leaves_a_report(project):
    waits = "        open(os.environ['NOTE'], 'w'), time.sleep(600)\n"
    change(project, "row_store_adapter", "import numpy as np", "import numpy as np, os, time")
    change(project, "row_store_adapter", "ranks: int) -> None:\n", f"ranks: int) -> None:\n{waits}")
    driver = project.start("run", *SYSTEM, NOTE=str(project.folder / "note"))
    wait_until((project.folder / "note").exists, "a rank builds")
    driver.terminate()
    result = project.finish(driver)
    assert (result.status, result.report["verdict"]) == (2, "undecided"), result


def test_settings_come_from_pyproject_unless_a_flag_overrules_them(project):
    lines = ["\ufeff[tool.shardproof]", f"system = '{SYSTEM[1]}'", "Max_Ranks = 1", "seed = 5"]
    lines += ["suite = 'round-trip'", "examples = 1", "strict = true"]
    (project.folder / "pyproject.toml").write_text("\r\n".join(lines))
    report = project.run("run", "--seed", 6).report
    assert [report[name] for name in ("seed", "max_ranks", "strict")] == [6, 1, True]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("max-rank = 2", "unknown setting 'max-rank'"),
        ("max-ranks = 0", "'max-ranks' in [tool.shardproof]"),
        ("strict = 'no'", "not true or false"),
        ("seed = [1]", "is not one N"),
        ("seed =", "cannot read the settings"),
        ("system = 'nope:NOPE'", "cannot load the system nope:NOPE"),
        ("system = 'os:path'", "should be a shardproof.system.System"),
        ("model = 'recommender'", "should be MODULE:NAME"),
    ],
)
def test_a_bad_setting_is_named(project, line, cause):
    (project.folder / "pyproject.toml").write_text(f"[tool.shardproof]\n{line}\n")
    assert_refused(project.run("run"), cause)
