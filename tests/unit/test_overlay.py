"""A checkout is tested on top of an environment, and each side is named by what it really runs."""

import json
import os
import subprocess
import sys

import pytest

from checkouts import commit, contents, write
from shardproof._core.errors import UsageError
from shardproof._core.git import git
from shardproof._processes.builds import describe_build
from shardproof._processes.overlay import lay_over
from support import TOY_FOLDER, assert_refused, make_case

SOURCE = {
    ".gitignore": "version.py\n",
    "lib/__init__.py": "",
    "lib/saving.py": "WAY = 'old'",
    "lib/old.py": "",
    "lib/core/kernel.cc": "",
}
BUILT = {"lib/version.py": "NUMBER = 1", "lib/core/_ops.so": "compiled", "lib.libs/blas.so": "near"}


@pytest.fixture
def checkout(tmp_path):
    write(tmp_path / "site", {k: v for k, v in SOURCE.items() if k.endswith(".py")} | BUILT)
    commit(tmp_path / "checkout", "A release", SOURCE)
    return tmp_path / "checkout"


def overlaid(checkout, name="overlay"):
    variables = os.environ | {"PYTHONPATH": str(checkout.parent / "site")}
    return lay_over(checkout, sys.executable, variables, checkout.parent / name)


def build_of(overlay):
    return describe_build("1.0-dev", [overlay.import_path / "lib"], overlay)


def printed(overlay, code):
    variables = {"PYTHONPATH": f"{overlay.import_path}:{overlay.checkout.parent / 'site'}"}
    command = [sys.executable, "-B", "-c", code]
    result = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    return (result.stdout or result.stderr).splitlines()[-1]


def test_modules_come_from_the_checkout_and_what_a_build_makes_from_the_environment(checkout):
    write(checkout, {"lib/saving.py": "WAY = 'new'", "lib/old.py": None, "extra/__init__.py": ""})
    write(checkout, {"lib/core/_ops.so": "left from an old build"})
    before, overlay = contents(checkout.parent), overlaid(checkout)
    code = "import extra, lib.saving, lib.version; print(lib.saving.WAY, lib.version.NUMBER)"
    assert printed(overlay, code) == "new 1"
    assert printed(overlay, "import lib.old") == "ModuleNotFoundError: No module named 'lib.old'"
    assert (overlay.import_path / "lib/core/_ops.so").read_text() == "compiled"
    assert (overlay.import_path / "lib/core/../../lib.libs/blas.so").read_text() == "near"
    assert build_of(overlay).changed == ["lib/old.py", "lib/saving.py"]
    assert before.items() <= contents(checkout.parent).items()


def test_a_folder_with_only_the_changed_module_will_do(checkout):
    write(checkout.parent / "patch", {"src/lib/saving.py": "WAY = 'new'"})
    overlay = overlaid(checkout.parent / "patch")
    assert printed(overlay, "import lib.old, lib.saving; print(lib.saving.WAY)") == "new"
    assert build_of(overlay).commit is None


def test_a_build_is_named_by_its_commit_and_files(checkout):
    installed = describe_build("1.0", [checkout.parent / "site/lib"], None)
    same = build_of(overlaid(checkout, "same"))
    write(checkout, {"lib/saving.py": "WAY = 'new'"})
    edited = build_of(overlaid(checkout, "edited"))
    assert installed.hash == same.hash != edited.hash
    assert (installed.commit, edited.commit) == (None, git(checkout, "rev-parse", "HEAD"))
    assert (same.has_edits, edited.has_edits, edited.release) == (False, True, "1.0")
    write(checkout.parent / "site", {"lib/core/_ops.so": "compiled anew"})
    assert describe_build("1.0", [checkout.parent / "site/lib"], None).hash != installed.hash


def test_an_install_from_a_repository_is_named_by_its_commit(checkout):
    origin = {"url": "https://example.com/lib", "vcs_info": {"vcs": "git", "commit_id": "abc123"}}
    files = {"direct_url.json": json.dumps(origin), "RECORD": "lib/__init__.py,,", "METADATA": ""}
    write(checkout.parent / "site/lib-1.0.dist-info", files)
    assert describe_build("1.0", [checkout.parent / "site/lib"], None).commit == "abc123"


def test_a_change_that_needs_a_build_is_named(checkout):
    overlay = overlaid(checkout)
    assert overlay.unbuilt("1.0") is None
    commit(checkout, "Before the release", {"lib/core/kernel.cc": "new"})
    assert "has no tag of release 1.0" in overlay.unbuilt("1.0")
    git(checkout, "tag", "v1.0")
    assert overlay.unbuilt("1.0") is None
    write(checkout, {"lib/core/table.h": "", "README.md": ""})
    assert "since v1.0, 1 file that would need a build: lib/core/table.h" in overlay.unbuilt("1.0")


def test_a_folder_without_the_library_is_refused(checkout):
    with pytest.raises(UsageError, match="has no package that is installed"):
        overlaid(checkout / "lib")


@pytest.mark.processes
def test_the_ranks_import_the_overlay_and_the_base_does_not(toy):
    source = (TOY_FOLDER / "toy_adapter.py").read_text() + "FAULTS.append('loses-negative')\n"
    head = commit(toy.folder / "change", "A fault", {"toy_adapter.py": source})
    write(toy.folder / "change", {"kernel.c": ""})
    case, flags = make_case([1, 1], keys={"user": [-1]}), ["--against", sys.executable]
    result = toy.replay(case, *flags, "--overlay", "change", "--run-scripts", "new")
    assert (result.status, result.findings()[0]["exhibits"]["script_shows_bug"]) == (1, True), (
        result
    )
    assert f"commit {head[:12]}" in result.stdout
    assert "1 file that would need a build: kernel.c" in result.stdout
    assert result.report["build"]["hash"] != result.report["base"]["build"]["hash"]
    on_its_path = {"PYTHONPATH": f"{toy.folder / 'change'}:{TOY_FOLDER}"}
    assert_refused(toy.replay(case, *flags, "--overlay", "change", **on_its_path), "BASE imports")
    write(toy.folder / "unused", {"hypothesis/__init__.py": ""})
    assert_refused(toy.replay(case, "--overlay", "unused"), "would test nothing")
