"""Times whole runs of the default system against their budgets. Any arguments go to each run."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from figures import show

BUDGETS = (30, 90, 300)
MOST_OVERRUN_SECONDS = 30


def main() -> None:
    shardproof = [sys.executable, "-m", "shardproof"]
    subprocess.run([*shardproof, "env", "create", "tfra-0.8"], check=True)
    for budget in BUDGETS:
        with tempfile.TemporaryDirectory() as out:
            command = [*shardproof, "run", "--budget", str(budget), "--out", out, *sys.argv[1:]]
            started = time.monotonic()
            run = subprocess.run(command, capture_output=True, text=True)
            seconds = time.monotonic() - started
            if run.returncode:
                raise SystemExit(f"the run did not hold:\n{run.stderr}{run.stdout}")
            report = json.loads(Path(out, "report.json").read_text())
        name = f"--budget {budget} (seed {report['seed']})"
        show(f"{name}: seconds", seconds, most=budget + MOST_OVERRUN_SECONDS)
        show(f"{name}: cases", report["cases"])
        for topic, items in report["not_reached"].items():
            show(f"{name}: not reached, {topic}", len(items))


if __name__ == "__main__":
    main()
