"""Compares `check-resume --kill` with ckpt-chaos, on the same jobs and the same cores.

It needs the environment of `tox run -e frameworks`, or another interpreter in the variable PYTHON.
It installs ckpt-chaos from PyPI into a temporary folder.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from figures import show
from uv import find_uv_bin

from shardproof._core.cgroups import cores
from shardproof._resume.crashes.archive import rebuild

ROOT = Path(__file__).parents[1]
PYTHON = os.environ.get("PYTHON", str(ROOT / ".tox" / "frameworks" / "bin" / "python"))
PEER = "ckpt-chaos==0.1.8"
STEPS = "6"  # Three saves, of which the last prunes.
# Neither save is atomic, so that both tools have something to find.
PYTORCH_JOB = """
import glob, os, sys, torch
folder, steps = sys.argv[1], int(sys.argv[2])
os.makedirs(folder, exist_ok=True)
torch.manual_seed(0)
layers = [torch.nn.EmbeddingBag(1000, 32), torch.nn.Linear(32, 64), torch.nn.Dropout(0.1)]
model = torch.nn.Sequential(*layers, torch.nn.Linear(64, 1))
optimizer, first = torch.optim.AdamW(model.parameters()), 0
if saves := sorted(glob.glob(f"{folder}/*.pt")):
    saved = torch.load(saves[-1])
    model.load_state_dict(saved["model"]), optimizer.load_state_dict(saved["optimizer"])
    first, _ = saved["step"], torch.set_rng_state(saved["rng"])
for step in range(first + 1, steps + 1):
    model(torch.randint(1000, (16, 4))).square().mean().backward()
    optimizer.step(), optimizer.zero_grad()
    if step % 2 == 0:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
        torch.save(state | {"rng": torch.get_rng_state()}, f"{folder}/{step:04}.pt")
        for old in sorted(glob.glob(f"{folder}/*.pt"))[:-2]:
            os.remove(old)
"""
TRAINER_JOB = (
    (ROOT / "examples" / "resume" / "hf_trainer.py")
    .read_text()
    .replace("save_steps=2", "save_steps=2, save_total_limit=2")
    .replace("    trainer.save_model()\n", "")
    .replace(
        "    set_seed(0)\n",
        "    set_seed(0)\n    __import__('os').makedirs(folder, exist_ok=True)\n",
    )
)
# Before the peer resumes, this lists what its crash has left.
LISTING = 'find "$0" -mindepth 1 -printf "%P %y %s\\n" >"$0.left"; exec "$@"'
Sizes = dict[str, int]  # By path. A folder has -1.


def timed(words: list[object], folder: Path, **variables: str) -> float:
    started, variables = time.monotonic(), os.environ | {"USE_TF": "0"} | variables
    ran = subprocess.run(list(map(str, words)), cwd=folder, env=variables, capture_output=True)
    assert ran.returncode == 1, ran.stdout + ran.stderr
    return time.monotonic() - started


def own_states(folder: Path) -> tuple[float, int, list[Sizes]]:
    """Returns the seconds, the count of distinct states that were tried, and their files."""
    flags = ["--kill", "--seed", 0, "--steps", STEPS, "--scratch", folder]
    command = [sys.executable, "-m", "shardproof", "check-resume", *flags]
    seconds = timed([*command, "--", PYTHON, "job.py", "{dir}", "{steps}"], folder)
    report = json.loads((folder / "shardproof-report" / "report.json").read_text())
    (count,) = (v["made"] for k, v in report["comparisons"].items() if "crash" in k)
    record = Path(shlex.split(report["findings"][0]["exhibits"]["rebuild"])[2])
    states = []
    for number, _ in enumerate(json.loads((record / "record.json").read_text())["states"], 1):
        rebuild(record, number, state := folder / f"state-{number}")
        paths = {str(each.relative_to(state)): each for each in state.rglob("*")}
        states.append({k: -1 if v.is_dir() else v.stat().st_size for k, v in paths.items()})
    return seconds, count, states


def peers_states(folder: Path, site: Path) -> tuple[float, list[Sizes]]:
    job = [PYTHON, "job.py", "{out}", STEPS]
    resume = shlex.join(["sh", "-c", LISTING, "{out}", *job])
    flags = ["--jobs", cores(), "--max-points", 1000, "--work", folder / "peer"]
    command = [sys.executable, "-m", "ckpt_chaos", "run", *flags, "--resume-cmd", resume]
    seconds = timed([*command, "--", *job], folder, PYTHONPATH=str(site))
    listings = (each.read_text().splitlines() for each in sorted(folder.glob("peer/*/out.left")))
    rows = ([line.split() for line in listing] for listing in listings)
    return seconds, [{k: -1 if kind == "d" else int(v) for k, kind, v in own} for own in rows]


def outlines(states: list[Sizes]) -> list[frozenset[tuple[str, bool]]]:
    """Says of each file whether it is whole, since its exact size differs from run to run.

    ckpt-chaos cuts model.safetensors short. safetensors writes it under a temporary name and at its
    full length, so no crash leaves that. The file under that name counts as the same state.
    """
    whole = {path: max(x.get(path, -1) for x in states) for state in states for path in state}
    return [
        frozenset(
            (named, (named == path and size > 0.9 * whole[path]) or size < 0)
            for path, size in state.items()
            for named in [re.sub(r"\.tmp\w{6}$", "model.safetensors", path)]
        )
        for state in states
    ]


def compare(name: str, source: str, site: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        (folder := Path(temporary)).joinpath("job.py").write_text(source)
        seconds, count, own = own_states(folder)
        peers_seconds, peers = peers_states(folder, site)
    missed = [each for each in outlines(peers) if each not in outlines(own)]
    for each in missed:
        print(f"not covered: {sorted(each)}")
    show(f"{name}: states", count)
    show(f"{name}: seconds", seconds)
    show(f"{name}: states of ckpt-chaos", len(peers))
    show(f"{name}: seconds of ckpt-chaos", peers_seconds)
    show(f"{name}: its states that are not covered", len(missed), most=0)
    show(
        f"{name}: share of its time for each state",
        seconds / count / (peers_seconds / len(peers)),
        most=0.1,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as site:
        install = [find_uv_bin(), "pip", "install", "--quiet", "--no-deps", "--target", site, PEER]
        subprocess.run(install, check=True)
        for name, source in ("PyTorch", PYTORCH_JOB), ("the Trainer", TRAINER_JOB):
            if name in sys.argv[1:] or not sys.argv[1:]:
                compare(name, source, Path(site))
