"""Measures what `check-resume` costs: `watching.py [EARLIER_CHECKOUT]`.

It needs the environment of `tox run -e frameworks`, or another interpreter in the variable PYTHON.
With a checkout of an earlier shardproof, it also compares the two on the Trainer's example.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

from figures import show

ROOT = Path(__file__).parents[1]
PYTHON = os.environ.get("PYTHON", str(ROOT / ".tox" / "frameworks" / "bin" / "python"))
ROUNDS = 3
JOB = """
import glob, os, sys, torch
folder, layers = sys.argv[1], int(sys.argv[2])
torch.manual_seed(0)
blocks = [each for _ in range(layers) for each in (torch.nn.Linear(1000, 1000), torch.nn.Tanh())]
model = torch.nn.Sequential(torch.nn.EmbeddingBag(1000 * layers, 1000), *blocks)
optimizer, first = torch.optim.AdamW(model.parameters()), 0
if saves := sorted(glob.glob(f"{folder}/*.pt")):
    saved = torch.load(saves[-1], mmap=True)
    model.load_state_dict(saved["model"]), optimizer.load_state_dict(saved["optimizer"])
    first = saved["step"]
for step in range(first + 1, 21):
    ids = torch.randint(1000 * layers, (64, 8), generator=torch.Generator().manual_seed(step))
    model(ids).square().mean().backward()
    optimizer.step(), optimizer.zero_grad()
    if step in (4, 8):
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
        torch.save(state, f"{folder}/{step}.pt")
os._exit(0)  # A watched job may skip Python's shutdown, which would flatter the ratio.
"""
# It notes the seconds and the peak memory of the job, from its start until its process has ended.
TIMER = """
import resource, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)  # shardproof ends its last run with it.
started = time.monotonic()
subprocess.run(sys.argv[2:], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
print(time.monotonic() - started, peak, file=open(sys.argv[1], "a"))
"""


class Run(NamedTuple):
    seconds: float
    megabytes: float


def check(folder: Path, *words: object, harness: Path = ROOT / "harness") -> tuple[float, int]:
    """Returns the CPU seconds of a check that holds, and its count of runs."""
    command = [sys.executable, "-m", "shardproof", "check-resume", "--scratch", folder, *words]
    variables = os.environ | {"PYTHONPATH": str(harness), "USE_TF": "0"}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(
        list(map(str, command)), cwd=folder, env=variables, check=True, capture_output=True
    )
    report = json.loads((folder / "shardproof-report" / "report.json").read_text())
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, report["cases"]


def on_the_trainer(folder: Path, earlier: Path | None) -> None:
    words = ["--steps", 8, "--", PYTHON, ROOT / "examples/resume/hf_trainer.py", "{dir}", "{steps}"]
    now, then = [], []
    for _ in range(ROUNDS):
        now.append(check(folder, *words))
        then += [check(folder, *words, harness=earlier / "harness")] if earlier else []
    show("the Trainer: runs", max(runs for _, runs in now), most=4)
    show("the Trainer: CPU seconds", min(now)[0])
    if then:
        show("the Trainer: share of the earlier CPU time", min(now)[0] / min(then)[0], most=0.5)


def alone_and_watched(layers: int) -> list[list[Run]]:
    """Each layer has a million parameters, and as many in the table."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.py").write_text(JOB)
        (plain := folder / "plain").mkdir()

        def timed(log: str, into: object) -> list[str]:
            words = [sys.executable, "-S", "-c", TIMER, log, PYTHON, "job.py", into, layers]
            return list(map(str, words))

        for leftover in None, "8.pt", None:  # As the check does: from the start, step 4 and step 8.
            if leftover:
                (plain / leftover).unlink()
            subprocess.run(timed("alone", plain), cwd=folder, check=True)
        shutil.rmtree(plain)
        check(folder, "--", *timed("watched", "{dir}"))
        logs = ((folder / each).read_text().splitlines() for each in ("alone", "watched"))
        return [[Run(*map(float, line.split())) for line in log] for log in logs]


def on_a_model(layers: int, rounds: int) -> None:
    alone, watched = zip(*(alone_and_watched(layers) for _ in range(rounds)), strict=True)
    assert {len(each) for each in (*alone, *watched)} == {3}
    own, seconds = (
        median(sum(x.seconds for x in runs) for runs in each) for each in (alone, watched)
    )
    more = (b.megabytes - a.megabytes for a, b in zip(alone[0], watched[0], strict=True))
    size = f"{2 * layers} million parameters"
    show(f"{size}: seconds of the three runs, alone", own)
    show(f"{size}: watched, as a ratio", seconds / own, most=1.25)
    show(f"{size}: more MB at the peak", max(more))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        on_the_trainer(Path(scratch), Path(sys.argv[1]).resolve() if sys.argv[1:] else None)
    on_a_model(13, rounds=5)
    on_a_model(125, rounds=1)
