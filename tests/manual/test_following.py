"""The quick start and the guides do what they say, in an empty folder and on the real PyTorch."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from following import ROOT, Reader

QUICK_START = "docs/tutorials/quick-start.md"
EXTENDED = pytest.mark.extended
# Each is a page, the text at which it is left, and the status of each block of commands.
MAIN_GUIDES = [
    ("docs/guides/training-job.md", "## Adapt", [1]),
    ("docs/guides/checkpoints.md", "## Check an export", [0, 1, 1]),
    ("docs/guides/library.md", "## Choose", [0, 0]),
]
OTHER_GUIDES = [
    pytest.param("docs/guides/pytest.md", "## The suites", [0]),
    pytest.param("docs/guides/crashes.md", None, [1], marks=EXTENDED),
    pytest.param("docs/guides/own-model.md", "## Check a real", [0], marks=EXTENDED),
]


@pytest.fixture
def reader(tmp_path):
    return Reader(tmp_path).use_this_environment()


def without_compiler_or_mpi(folder):
    """Returns variables with which only the shell's own tools and the folder's Python are found."""
    (folder / "tools").mkdir()
    for name in "bash", "sh", "git", "env", "dirname", "basename", "uname":
        (folder / "tools" / name).symlink_to(shutil.which(name))
    (folder / "tools" / "python3").symlink_to(Path(sys.executable).resolve())
    return {"PATH": f"{folder / '.venv/bin'}{os.pathsep}{folder / 'tools'}", "CC": ""}


def test_the_quick_start_needs_no_compiler(tmp_path):
    reader = Reader(tmp_path, **without_compiler_or_mpi(tmp_path)).use_this_environment()
    assert reader.follow(QUICK_START, "## 2.") == [1, 0]


@pytest.mark.parametrize(("page", "end", "statuses"), [*MAIN_GUIDES, *OTHER_GUIDES])
def test_a_guide(reader, page, end, statuses):
    reader.follow(QUICK_START, runs=False)
    assert reader.follow(page, end=end) == statuses


@EXTENDED
def test_the_readme_shows_real_output(reader):
    reader.follow(QUICK_START, end="## 3.", runs=False)
    reader.follow("docs/guides/checkpoints.md", end="## Compare")
    assert reader.follow("README.md", "**Check your training", "## In a clone") == [1, 1, 0]


@EXTENDED
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_new_user_installs_it_and_follows_the_manual(tmp_path, source):
    """The URL names the last commit, so this does not see changes that are not committed."""
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        build = ["-m", "uv", "build", "--quiet", "--wheel", "--out-dir", tmp_path / "dist", ROOT]
        subprocess.run([sys.executable, *build], check=True)
        (package,) = (tmp_path / "dist").glob("*.whl")
    (folder := tmp_path / "empty").mkdir()
    bare = Reader(folder, SHARDPROOF=str(package), **without_compiler_or_mpi(folder))
    assert bare.follow(QUICK_START) == [0, 1, 0]
    for page, end, statuses in MAIN_GUIDES:
        assert Reader(folder).follow(page, end=end) == statuses


def test_a_format_whose_package_is_missing_is_left_out(reader):
    (reader.folder / "sitecustomize.py").write_text("import sys; sys.modules['safetensors'] = None")
    command = "shardproof run --system torch --python .venv --option writer=safetensors"
    result = reader.run(f"PYTHONPATH=$PWD {command}")
    assert (result.status, "environment lacks safetensors" in result.stderr) == (2, True), result
