"""Measures what `check-resume` costs: `watching.py [EARLIER_CHECKOUT]`.

It needs the environment of `tox run -e frameworks`, or another interpreter in the variable PYTHON.
With a checkout of an earlier shardproof, it also compares the two on the Trainer's example.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from figures import show

ROOT = Path(__file__).parents[1]
PYTHON = os.environ.get("PYTHON", str(ROOT / ".tox" / "frameworks" / "bin" / "python"))
ROUNDS = 3
JOB = """
import glob, sys, torch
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
"""
# It notes the seconds and the peak memory of the job, from its start until its process has ended.
TIMER = """
import resource, subprocess, sys, time
started = time.monotonic()
subprocess.run(sys.argv[2:], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
print(time.monotonic() - started, peak, file=open(sys.argv[1], "a"))
"""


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


def on_a_model(folder: Path, layers: int) -> None:
    """Each layer has a million parameters, and as many in the table."""
    (folder / "job.py").write_text(JOB)
    (plain := folder / "plain").mkdir()

    def timed(log: str, into: object) -> list[object]:
        return [sys.executable, "-S", "-c", TIMER, folder / log, PYTHON, "job.py", into, layers]

    for leftover in None, "8.pt", None:  # As the check does: from the start, step 4 and step 8.
        if leftover:
            (plain / leftover).unlink()
        subprocess.run(list(map(str, timed("plain.log", plain))), cwd=folder, check=True)
    check(folder, "--", *timed("watched.log", "{dir}"))
    alone, watched = (
        [tuple(map(float, line.split())) for line in (folder / name).read_text().splitlines()]
        for name in ("plain.log", "watched.log")
    )
    assert len(alone) == len(watched)
    size, seconds = f"{2 * layers} million parameters", sum(each[0] for each in alone)
    show(f"{size}: seconds of the three runs, unwatched", seconds)
    show(f"{size}: watched, as a ratio", sum(each[0] for each in watched) / seconds, most=1.25)
    show(
        f"{size}: more MB at the peak",
        max(b[1] - a[1] for a, b in zip(alone, watched, strict=True)),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        on_the_trainer(Path(name), Path(sys.argv[1]).resolve() if sys.argv[1:] else None)
    for count in 13, 125:
        with tempfile.TemporaryDirectory() as name:
            on_a_model(Path(name), count)
