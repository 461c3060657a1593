"""Runs shardproof with its default settings on examples/ranking, a model of production's weight.

It first runs the example's own script, to show how heavy it is.
"""

import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

from figures import show

from shardproof._core.registry import all_environments
from shardproof._processes.environments import interpreter
from shardproof._processes.mpi import STANDALONE_VARIABLES

EXAMPLE = Path(__file__).parents[1] / "examples" / "ranking"
MOST_QUIET_SECONDS = 15


def weigh(folder: Path) -> None:
    python = interpreter(all_environments()["tfra-0.8"])
    variables = {**os.environ, **STANDALONE_VARIABLES, "TF_USE_LEGACY_KERAS": "1"}
    command = ["mpirun", "-n", "1", str(python), "ranking.py", "saved"]
    printed = subprocess.run(
        command, cwd=folder, env=variables, capture_output=True, text=True, check=True
    ).stdout
    show(
        "the example alone: seconds for its first step",
        float(re.findall(r"in (\S+) s", printed)[0]),
        least=30,
    )
    show(
        "the example alone: GB a rank",
        resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20,
    )


def run(folder: Path, name: str, flags: list[str], verdict: str, most: float | None) -> Any:
    """Returns the report."""
    command = [sys.executable, "-m", "shardproof", "run", *flags]
    moments = [time.monotonic()]
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as driver:
        lines = []
        for line in driver.stdout or ():
            moments.append(time.monotonic())
            lines.append(line)
    report = json.loads((folder / "shardproof-report" / "report.json").read_text())
    if report["verdict"] != verdict:
        raise SystemExit(f"{name} should be {verdict}:\n{''.join(lines)}")
    quiet = max(later - earlier for earlier, later in pairwise(moments))
    show(f"{name}: seconds (seed {report['seed']})", time.monotonic() - moments[0], most=most)
    show(f"{name}: the longest silence", quiet, most=MOST_QUIET_SECONDS)
    return report


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(shutil.copytree(EXAMPLE, Path(temporary, "ranking")))
        weigh(folder)
        run(folder, "--quick", ["--quick"], "holds", most=180)
        report = run(folder, "--budget 600", ["--budget=600"], "holds", most=630)
        resharded = sum(x["cases"] for x in report["rank_pairs"] if x["saved"] != x["restored"])
        show("--budget 600: cases", report["cases"], least=5)
        show("--budget 600: changes of the rank count in them", resharded, least=1)
        source = folder / "checkpoints.py"
        source.write_text(source.read_text().replace(", optimizer=model.optimizer)", ")"))
        report = run(folder, "with the slots lost", ["--quick", "--fail-fast"], "broken", most=None)
        parts = [each["part"][0] for each in report["findings"][0]["differences"]]
        show("with the slots lost: slots reported", parts.count("slot"), least=1)


if __name__ == "__main__":
    main()
