"""Runs git in a folder that shardproof was given, without changing anything there by accident."""

import os
import subprocess
from pathlib import Path

from shardproof._core.errors import UsageError

# Inside a hook, these would send every command to the repository that is calling.
_OF_ANOTHER_REPOSITORY = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"),
    "GIT_PREFIX",
)
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",  # Otherwise a mere look refreshes the index.
    "GIT_LFS_SKIP_SMUDGE": "1",
    "LC_ALL": "C",
}
_SETTINGS = ("-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}")


class GitError(UsageError):
    pass


def git(folder: Path, *arguments: str | Path, given: str = "", allowed: int = 0) -> str:
    """Returns what it prints. It reads `given`, and may end with the status 0 or `allowed`."""
    inherited = {k: v for k, v in os.environ.items() if k not in _OF_ANOTHER_REPOSITORY}
    try:
        result = subprocess.run(
            ["git", "-C", folder, *_SETTINGS, *arguments],
            input=os.fsencode(given),
            capture_output=True,
            env=inherited | _VARIABLES,
            check=False,
        )
    except FileNotFoundError:
        raise GitError("git is not installed") from None
    if result.returncode not in (0, allowed):
        said = os.fsdecode(result.stderr or result.stdout).strip()
        raise GitError(f"git {arguments[0]} failed in {folder}: {said}")
    return os.fsdecode(result.stdout).removesuffix("\n")


def git_paths(folder: Path, command: str, *arguments: str | Path) -> list[str]:
    """Returns the paths that a command lists, which are relative to the folder."""
    return list(filter(None, git(folder, command, "-z", *arguments).split("\0")))


def is_tracked(path: Path) -> bool:
    """Tells whether git tracks the file, or any file in the folder."""
    try:
        return bool(git_paths(path.parent, "ls-files", "--", path.name))
    except GitError:
        return False
