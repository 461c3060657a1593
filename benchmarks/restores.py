"""Counts the restores that a default run compares in a minute, in turns with an earlier commit.

usage: restores.py COMMIT [FLAG ...]

The flags go to each run. A restore counts as it does in the report's coverage.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from figures import show

ROOT = Path(__file__).parents[1]
SEED = 31  # Most of a default run is its stored opening, which no seed changes.


def restores_a_minute(checkout: Path, flags: list[str]) -> float:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "shardproof", "run", f"--seed={SEED}", f"--out={out}"]
        variables = os.environ | {"PYTHONPATH": str(checkout / "harness")}
        run = subprocess.run([*command, *flags], env=variables, capture_output=True, text=True)
        if run.returncode:
            raise SystemExit(f"the run did not hold in {checkout}:\n{run.stderr}{run.stdout}")
        report = json.loads(Path(out, "report.json").read_text())
    return float(60 * sum(report["coverage"]["rank_pairs"].values()) / report["budget"])


def main() -> None:
    commit, *flags = sys.argv[1:] or sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        sides = {commit: Path(earlier), "this checkout": ROOT}
        rates = {name: restores_a_minute(each, flags) for name, each in sides.items()}
    for name, rate in rates.items():
        show(f"restores a minute: {name}", rate)
    show("restores a minute: ratio", rates["this checkout"] / rates[commit], least=2)


if __name__ == "__main__":
    main()
