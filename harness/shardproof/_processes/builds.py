"""Says exactly which code an environment's ranks run, since two builds may have one version."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path

import google_crc32c

from shardproof._core.git import GitError, git, git_paths, is_tracked
from shardproof._core.json_files import ListOf, Record
from shardproof._processes.overlay import Overlay

_CODE = re.compile(r"\.(py|so(\.\d+)*)$")
_BLOCK_BYTES = 1 << 20


class Build(Record):
    """Describes the library on one side of a run."""

    version: str
    commit: str | None = None  # A package from an index does not say what it was built from.
    has_edits: bool = False  # Whether its checkout has changes that are not committed.
    packages: ListOf[str]
    hash: str  # Of their modules and compiled parts.
    overlay: str | None = None  # The checkout.
    changed: ListOf[str] = []  # The modules that the overlay replaces or deletes.
    unbuilt: str | None = None  # Says in words which of the overlay's code was not compiled.

    @property
    def release(self) -> str:
        """A checkout of a release often calls itself a development version of it."""
        return _release_of(self.version) if self.overlay else self.version


def describe_build(version: str, packages: Sequence[Path], overlay: Overlay | None) -> Build:
    """`packages` are the folders or files from which the ranks import the library."""
    sources = list(overlay.packages.values()) if overlay else packages
    checkout = next(filter(is_tracked, sources), None)
    commit, has_edits = _state_of(checkout) if checkout else (None, False)
    build = Build(
        version=version,
        commit=commit,
        has_edits=has_edits,
        packages=[each.name.partition(".")[0] for each in packages],
        hash=_hash_of(packages),
    )
    if not overlay:
        return build.model_copy(update={"commit": commit or _commit_of_install(packages[0])})
    of_overlay = {
        "overlay": str(overlay.checkout),
        "changed": overlay.changed,
        "unbuilt": overlay.unbuilt(_release_of(version)),
    }
    return build.model_copy(update=of_overlay)


def _release_of(version: str) -> str:
    return re.sub(r"[-.]?dev\d*$", "", version)


def _state_of(package: Path) -> tuple[str | None, bool]:
    try:
        commit = git(package.parent, "rev-parse", "HEAD")
        return commit, bool(git_paths(package.parent, "status", "--porcelain", package.name))
    except GitError:  # Its files are staged, and there is no commit yet.
        return None, False


def _commit_of_install(package: Path) -> str | None:
    """An installer records the commit if it was given a repository's URL (PEP 610)."""
    for each in distributions(path=[str(package.parent)]):
        with suppress(KeyError, ValueError):
            commit = json.loads(each.read_text("direct_url.json") or "{}")["vcs_info"]["commit_id"]
            if any(file.parts[0] == package.name for file in each.files or ()):
                return str(commit)
    return None


def _hash_of(packages: Sequence[Path]) -> str:
    """A library may have a gigabyte of compiled code, so each file goes through a fast checksum."""
    whole = hashlib.sha256()
    for package in sorted(packages, key=lambda each: each.name):
        for path in sorted(_code_in(package)):
            checksum = 0
            with open(path, "rb") as file:
                while block := file.read(_BLOCK_BYTES):
                    checksum = google_crc32c.extend(checksum, block)
                name = os.path.relpath(path, package.parent)
                whole.update(os.fsencode(f"{name}\0{file.tell()}\0{checksum}\0"))
    return whole.hexdigest()[:12]


def _code_in(package: Path) -> Iterator[str]:
    if package.is_file():
        yield str(package)
    for folder, _, names in os.walk(package, followlinks=True):
        paths = (os.path.join(folder, name) for name in filter(_CODE.search, names))
        yield from filter(os.path.isfile, paths)
