"""Takes the steps of the GitHub Action in action.yml. It needs only the standard library.

`prepare` turns the inputs into a plan, which `install` and `check` then follow.
"""

import argparse
import hashlib
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).parents[1]
# An environment works only at the path where it was made, so this is the same in every run.
CACHE = Path(os.environ["RUNNER_TEMP"], "shardproof-cache")


def prepare() -> None:
    command, against = _words("command"), _input("against").strip()
    flags, folder = _words("flags"), Path(_input("folder") or ".").absolute()
    if bool(command) == bool(against):
        _refuse("give either the input `command` or the input `against`")
    if not folder.is_dir():
        _refuse(f"the working directory {str(folder)!r} is not a folder")
    if tuple(sys.version_info) < (3, 10):
        _refuse("the input `python` must be Python 3.10 or later")
    own = Path(tempfile.mkdtemp(prefix="shardproof-", dir=CACHE.parent))
    out = f"--out={own / 'report'}"
    if command:
        arguments = ["check-resume", *flags, out, "--", *command]
    else:
        arguments = ["run", *flags, out, f"--against={against}"]
    (own / "plan.json").write_text(json.dumps({"arguments": arguments, "folder": str(folder)}))
    key = _cache_key([] if command else [against, *_what_chooses_environments(flags, folder)])
    _set_outputs(plan=own / "plan.json", report=own / "report", cache=CACHE, key=key)


def install(plan: Path) -> None:
    """It gets an environment of its own, so that the job's packages stay as they are."""
    subprocess.run([sys.executable, "-m", "venv", plan.parent / "venv"], check=True)
    pip, wheels = plan.parent / "venv/bin/pip", CACHE / f"wheels-{_cache_key([])}"
    locked = ["--quiet", "--require-hashes", f"--requirement={ROOT / 'requirements/action.lock'}"]
    if not wheels.exists():
        subprocess.run([pip, "download", *locked, f"--dest={wheels}"], check=True)
    subprocess.run([pip, "install", *locked, "--no-index", f"--find-links={wheels}"], check=True)
    subprocess.run([pip, "install", "--quiet", "--no-deps", ROOT], check=True)


def check(plan: Path) -> NoReturn:
    planned = json.loads(plan.read_text())
    # An environment links to its interpreter, so one that uv downloads is cached too.
    cached = {"SHARDPROOF_CACHE": str(CACHE), "UV_PYTHON_INSTALL_DIR": str(CACHE / "interpreters")}
    command = [plan.parent / "venv/bin/shardproof", *planned["arguments"]]
    status = subprocess.run(
        command, cwd=planned["folder"], env=cached | dict(os.environ)
    ).returncode
    _set_outputs(decided=json.dumps(status in (0, 1)))
    sys.exit(status)


def _what_chooses_environments(flags: list[str], folder: Path) -> list[str]:
    """Other flags, such as a seed, may change from run to run without a new cache."""
    parser = argparse.ArgumentParser(prog="flags", add_help=False, allow_abbrev=False)
    for name in "--system", "--env", "--model":
        parser.add_argument(name)
    project, mpirun = folder / "pyproject.toml", shutil.which("mpirun")
    return [
        str(parser.parse_known_args(flags)[0]),
        project.read_bytes().hex() if project.is_file() else "",
        subprocess.run([mpirun, "--version"], capture_output=True).stdout.hex() if mpirun else "",
    ]


def _cache_key(choices: list[str]) -> str:
    locks = [ROOT / "requirements" / "action.lock", *sorted(ROOT.glob("harness/**/*.lock"))]
    machine = [sys.version, platform.machine(), os.environ.get("ImageOS", "")]  # noqa: SIM112
    described = json.dumps([machine, choices, [each.read_text() for each in locks]])
    return f"shardproof-{hashlib.sha256(described.encode()).hexdigest()[:16]}"


def _input(name: str) -> str:
    return os.environ.get(f"SHARDPROOF_INPUT_{name.upper()}", "")


def _words(name: str) -> list[str]:
    try:
        return shlex.split(_input(name).replace("\\\n", " "))
    except ValueError as error:
        _refuse(f"the input `{name}` cannot be split into words: {error}")


def _set_outputs(**outputs: object) -> None:
    with Path(os.environ["GITHUB_OUTPUT"]).open("a") as file:
        file.writelines(f"{name}={value}\n" for name, value in outputs.items())


def _refuse(reason: str) -> NoReturn:
    print(f"shardproof: {reason}", file=sys.stderr)
    sys.exit(2)


if __name__ == "__main__":
    if sys.argv[1] == "prepare":
        prepare()
    else:
        {"install": install, "check": check}[sys.argv[1]](Path(sys.argv[2]))
