"""Plants rare, masked and production faults in TFRA, and times a default run until it fails.

Results are kept in build/detection.json as they come, and a later call goes on from there.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import TypedDict

from figures import show

ROOT = Path(__file__).parents[1]
FAULTS = ROOT / "tests" / "faults"
SEEDS = (1, 2, 3)
SHRINKING_SEED = 1


class Trial(TypedDict):
    found: float | None  # Seconds after warm-up.
    shrunk: float | None
    struck: bool
    case: str


def try_fault(name: str, seed: int) -> Trial:
    trial = Trial(found=None, shrunk=None, struck=False, case="")
    with tempfile.TemporaryDirectory() as folder:
        note = Path(folder, "struck")
        planted = {"PLANTED_FAULT": name, "FAULT_NOTE": str(note)}
        paths = os.pathsep.join(filter(None, [str(FAULTS), os.environ.get("PYTHONPATH")]))
        with subprocess.Popen(
            [sys.executable, "-m", "shardproof", "run", "--seed", str(seed), "--fail-fast"],
            cwd=folder,
            env={**os.environ, **planted, "PYTHONPATH": paths},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        ) as driver:
            assert driver.stderr
            failed_at = warm_up = 0.0
            for line in driver.stderr:
                if ready := re.match(r"\[ *(\d+) s\] Playing cases", line):
                    warm_up = float(ready[1])
                elif not failed_at and (failure := re.match(r"\[ *(\d+) s\] (.*): BROKEN", line)):
                    if not note.exists():
                        driver.terminate()
                        raise SystemExit(f"seed {seed} fails before {name} strikes: {line}")
                    failed_at = time.monotonic()
                    trial["found"], trial["case"] = float(failure[1]) - warm_up, failure[2]
                    if seed != SHRINKING_SEED:
                        break
                elif failed_at and (small := re.search("confirming.* ranks: (.*)", line)):
                    trial["shrunk"], trial["case"] = time.monotonic() - failed_at, small[1]
                    break
            else:
                if not failed_at and driver.wait():
                    raise SystemExit(f"with {name}, seed {seed} ended undecided")
            driver.terminate()
            driver.communicate()
        trial["struck"] = note.exists()
    return trial


def summarise(trials: list[Trial]) -> None:
    times = [float("inf") if each["found"] is None else each["found"] for each in trials]
    found = sum(each["found"] is not None for each in trials)
    shrinks = [each["shrunk"] for each in trials if each["shrunk"] is not None]
    show(f"detection: % found ({found} of {len(trials)})", 100 * found / len(trials), least=90)
    show("detection: median seconds to the first failure", statistics.median(times), most=15)
    if shrinks:
        show("detection: median seconds to shrink", statistics.median(shrinks), most=60)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=ROOT / "build" / "detection.json")
    parser.add_argument("--only", default="", help="text that a trial's label must have")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    flags = parser.parse_args()
    results = flags.results
    results.parent.mkdir(exist_ok=True)
    trials: dict[str, Trial] = json.loads(results.read_text()) if results.exists() else {}
    sys.path.append(str(FAULTS))
    for others in "masked_faults", "production_faults":
        import_module(others)  # It adds its faults to the same list.
    labels = {
        label: (name, seed)
        for seed in flags.seeds
        for name, kind in import_module("rare_faults").KINDS.items()
        if flags.only in (label := f"{kind}: {name}, seed {seed}")
    }
    for label, (name, seed) in labels.items():
        if label not in trials:
            trials[label] = try_fault(name, seed)
            results.with_suffix(".new").write_text(json.dumps(trials, indent=1))
            results.with_suffix(".new").replace(results)
        trial = trials[label]
        missed = "MISSED, though it struck" if trial["struck"] else "MISSED: it never struck"
        found = f"{trial['found']} s ({trial['case']})"
        print(f"{label}: {missed if trial['found'] is None else found}", flush=True)
    summarise([trials[label] for label in labels])


if __name__ == "__main__":
    main()
