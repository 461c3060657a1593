"""Measures how many faults go unseen beside known bugs, in the simulation of tests/simulation."""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path

from figures import show


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000, help="of all suites together")
    parser.add_argument("--first-seed", type=int, default=1_000_000)
    flags = parser.parse_args()
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    simulation = import_module("simulation.trials")
    count = -(-flags.cases // len(simulation.SUITES))
    seeds = range(flags.first_seed, flags.first_seed + count)
    with ProcessPoolExecutor() as pool:
        for suite in simulation.SUITES:
            trials = list(pool.map(partial(simulation.try_case, suite), seeds, chunksize=10))
            struck = [each for each in trials if each.struck and not each.false_alarms]
            unseen = Counter((each.fault, each.on_known_damage) for each in struck if not each.seen)
            alarms = {
                seed: x.false_alarms
                for seed, x in zip(seeds, trials, strict=True)
                if x.false_alarms
            }
            name = f"{simulation.SYSTEM.name}, {suite}"
            share = 100 * unseen.total() / len(struck)
            show(f"{name}: % unseen ({unseen.total()} of {len(struck)} that struck)", share, most=1)
            show(f"{name}: false alarms in {count} cases", len(alarms), most=0)
            for (fault, on_known_damage), number in unseen.most_common():
                print(
                    f"  unseen: {number} {fault}{', in a part with known damage' * on_known_damage}"
                )
            for seed, titles in list(alarms.items())[:5]:
                print(f"  false alarm with seed {seed}: {titles[0]}")


if __name__ == "__main__":
    main()
