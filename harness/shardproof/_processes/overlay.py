"""Lays a source checkout over an environment's installed packages, so that it needs no build.

To put the checkout first on the import path is not enough. A package such as TFRA or PyTorch looks
for its compiled parts and generated modules beside its own sources, where a checkout has none. So
each package is put together in a new folder: from the checkout's files, and from links to those
installed files that the checkout lacks. Neither the checkout nor the environment is changed.

A module that the checkout lacks may be one that a build generates, or one that the change deletes.
To take a deleted one from the environment would hide a broken import. So in a package that git
tracks, a missing module is taken only if git ignores its path, as it does what a build makes.
"""

import filecmp
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from shardproof._core.errors import UsageError
from shardproof._core.git import git, git_paths, is_tracked
from shardproof._core.words import first_few, plural

_CACHE = "__pycache__"
_NEEDS_A_BUILD = re.compile(
    r"\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|mm|pyx|pxd|rs|proto|bzl|cmake)$|(^|/)(BUILD|CMakeLists\.txt)$"
)
_FIND_INSTALLED = """
import importlib.util, json, sys, sysconfig
sys.path[:] = [each for each in sys.path if each and each != sysconfig.get_path("stdlib")]
found = {}
for spec in filter(None, map(importlib.util.find_spec, sys.argv[1:])):
    if spec.has_location or spec.submodule_search_locations:
        found[spec.name] = next(iter(spec.submodule_search_locations or [spec.origin]))
print(json.dumps(found))
"""


@dataclass
class Overlay:
    checkout: Path
    import_path: Path  # The ranks import from here first.
    packages: dict[str, Path] = field(default_factory=dict)  # Where each is in the checkout.
    changed: list[str] = field(default_factory=list)  # The modules that differ from the installed.

    def unbuilt(self, release: str) -> str | None:
        """Says which of the checkout's code takes no effect, since it would have to be compiled."""
        if not any(map(is_tracked, self.packages.values())):
            files = (x for package in self.packages.values() for x in _files_below(package))
            names = [str(each.relative_to(self.checkout)) for each in files]
            doubt = "is no git checkout, so it may have changed"
        elif tags := git(self.checkout, "tag", "--list", release, f"v{release}").split():
            names, doubt = self._changed_since(tags[0]), f"has changed, since {tags[0]},"
        else:
            first = git(self.checkout, "rev-list", "--max-parents=0", "HEAD").split()[-1]
            names = self._changed_since(first)
            doubt = f"has no tag of release {release}. Since its first commit, it has changed"
        if not (sources := sorted(filter(_NEEDS_A_BUILD.search, names))):
            return None
        return (
            f"{self.checkout} {doubt} {plural(len(sources), 'file')} that would need a build: "
            f"{first_few(sources, 3)}. That code was not tested, because the environment's "
            "compiled parts were used."
        )

    def _changed_since(self, commit: str) -> list[str]:
        # Unlike `git diff`, `git status` never writes the index, and `diff-tree` never reads it.
        committed = ["diff-tree", "-r", "--name-only", "--relative", commit, "HEAD"]
        prefix = git(self.checkout, "rev-parse", "--show-prefix")
        status = git_paths(self.checkout, "status", "--porcelain", "--no-renames", "-uall", ".")
        uncommitted = (line[3:].removeprefix(prefix) for line in status)
        return list({*git_paths(self.checkout, *committed), *uncommitted})


def lay_over(checkout: Path, python: Path, variables: Mapping[str, str], folder: Path) -> Overlay:
    """Makes the overlay in `folder`. `variables` are those with which the ranks run."""
    sources = _importable(checkout)
    # A stack's frames are taken for a library's if their path has this form.
    overlay, site = Overlay(checkout, folder / "lib" / "python"), folder / "site"
    overlay.import_path.mkdir(parents=True)
    site.mkdir()
    installed = _find_installed(python, list(sources), variables)
    for name, source in sources.items():
        place = installed.get(name)
        if place and _is_source_of(source, place):
            merger = _Merger(source, place)
            merger.merge(source, place, site / source.name)
            overlay.changed += merger.changed
            overlay.packages[name] = source
            (overlay.import_path / source.name).symlink_to(site / source.name)
        elif source.is_file() or (source / "__init__.py").exists():  # The change may have added it.
            (overlay.import_path / source.name).symlink_to(source.absolute())
    if not overlay.packages:
        raise UsageError(
            f"--overlay {checkout} has no package that is installed in {python}; "
            "give the folder that holds the library's package"
        )
    # A compiled part may find its libraries by a relative path that leaves its package.
    for home in dict.fromkeys(installed[name].parent for name in overlay.packages):
        for neighbour in home.iterdir():
            if not os.path.lexists(site / neighbour.name):
                (site / neighbour.name).symlink_to(neighbour)
    return overlay


def _importable(checkout: Path) -> dict[str, Path]:
    folders = filter(Path.is_dir, [checkout, checkout / "src"])
    entries = (entry for folder in folders for entry in sorted(folder.iterdir()))
    named = {x.name.removesuffix(".py"): x for x in entries if x.is_dir() != (x.suffix == ".py")}
    return {
        name: entry for name, entry in named.items() if name.isidentifier() and name[:2] != "__"
    }


def _is_source_of(source: Path, installed: Path) -> bool:
    """A checkout's folder, such as `build`, may only happen to have the name of a package."""
    modules = (installed / each.relative_to(source) for each in source.rglob("*.py"))
    return installed.is_file() if source.is_file() else any(map(Path.exists, modules))


def _find_installed(
    python: Path, names: list[str], variables: Mapping[str, str]
) -> dict[str, Path]:
    command = [str(python), "-c", _FIND_INSTALLED, *names]
    result = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    if result.returncode:
        raise UsageError(f"{python} cannot list its packages: {result.stderr.strip()}")
    found = json.loads(result.stdout.splitlines()[-1])
    return {name: Path(place).absolute() for name, place in found.items()}


def _files_below(path: Path) -> Iterator[Path]:
    for folder, _, names in os.walk(path):
        yield from (Path(folder, name) for name in names)


class _Merger:
    """Puts one package together."""

    def __init__(self, source: Path, installed: Path) -> None:
        self.changed: list[str] = []
        self._home = installed.parent
        self._deleted = _deleted_modules(source, installed)
        self._changed_folders = {parent for each in self._deleted for parent in each.parents}

    def merge(self, source: Path, installed: Path, target: Path) -> None:
        if installed in self._deleted:
            self.changed.append(str(installed.relative_to(self._home)))
        elif source.is_dir() or installed in self._changed_folders:
            self._merge_folder(source, installed, target)
        elif not source.is_file() or (".so" in source.suffixes and installed.exists()):
            if installed.exists():
                target.symlink_to(installed)
        elif installed.is_file() and filecmp.cmp(source, installed, shallow=False):
            target.symlink_to(installed)
            _link_bytecode(installed, target)
        elif source.suffix != ".py":
            target.symlink_to(source.absolute())
        else:
            # It is a copy, so that an edit during the run does not change what is tested.
            shutil.copy(source, target)
            if installed.exists():
                self.changed.append(str(installed.relative_to(self._home)))

    def _merge_folder(self, source: Path, installed: Path, target: Path) -> None:
        target.mkdir()
        folders = filter(Path.is_dir, [source, installed])
        for name in sorted({x for each in folders for x in os.listdir(each)} - {_CACHE, ".git"}):
            self.merge(source / name, installed / name, target / name)


def _link_bytecode(installed: Path, target: Path) -> None:
    """Without it, each plainly launched rank would compile the library's sources again."""
    for compiled in (installed.parent / _CACHE).glob(f"{installed.stem}.*.pyc"):
        if installed.suffix == ".py":
            (target.parent / _CACHE).mkdir(exist_ok=True)
            (target.parent / _CACHE / compiled.name).symlink_to(compiled)


def _deleted_modules(source: Path, installed: Path) -> set[Path]:
    """Returns the installed modules that the checkout's package is meant to be without."""
    if not ((source / "__init__.py").exists() and is_tracked(source)):
        return set()
    modules = (x.relative_to(installed) for x in _files_below(installed) if x.suffix == ".py")
    missing = [str(each) for each in modules if not (source / each).exists()]
    listed = "".join(f"{each}\0" for each in missing)
    ignored = git(source, "check-ignore", "-z", "--stdin", given=listed, allowed=1).split("\0")
    return {installed / each for each in set(missing).difference(ignored)}
