"""Says what share of a library's save and restore branches the default runs of its systems take.

usage: branches.py SEED [REPORT ...]

Given the report.json of each system of one library, it runs nothing.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from figures import show
from mutants import LIBRARIES


def default_run(system: str, seed: str) -> Any:
    with tempfile.TemporaryDirectory() as out:
        flags = [f"--system={system}", f"--seed={seed}", f"--out={out}"]
        subprocess.run([sys.executable, "-m", "shardproof", "run", *flags], check=True)
        return json.loads(Path(out, "report.json").read_text())


def summarise(reports: list[Any]) -> None:
    codes, name = [x["library_code"] for x in reports], " and ".join(x["system"] for x in reports)
    groups = [{y: x for x in code["unreached_branches"] for y in x["branches"]} for code in codes]
    missed = [group for branch, group in groups[0].items() if all(branch in x for x in groups)]
    for reason in dict.fromkeys(each.get("reason") for each in missed):
        count = sum(each.get("reason") == reason for each in missed)
        show(f"branches, {name}: not taken, {reason or 'with no reason given'}"[:84], count)
    taken = codes[0]["branches"] - len(missed)
    possible = codes[0]["branches"] - sum(each["cannot_run"] for each in missed)
    show(f"branches, {name}: % taken ({taken} of {possible})", 100 * taken / possible, least=90)


def main() -> None:
    seed, *files = sys.argv[1:] or ["1"]
    if files:
        summarise([json.loads(Path(each).read_text()) for each in files])
    for systems in () if files else LIBRARIES.values():
        summarise([default_run(each, seed) for each in systems])


if __name__ == "__main__":
    main()
