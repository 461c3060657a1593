"""Measures how many faults go unseen beside known bugs, with the trials of tests/simulation."""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from figures import show

from shardproof._cases.strategies.drawing import draw_case
from shardproof._config.settings import make_settings
from shardproof._config.suites import shipped_suite
from shardproof._core.registry import all_systems
from shardproof._search.outcome import examine
from shardproof._search.testbed import open_testbed

sys.path.append(str(Path(__file__).parents[1] / "tests"))
simulated, recorded = (import_module(f"simulation.{name}") for name in ("trials", "recorded"))


def show_unseen(name: str, trials: list[Any], most: float | None = None) -> None:
    struck = [each for each in trials if each.struck and not each.false_alarms]
    unseen = Counter((each.fault, each.on_known_damage) for each in struck if not each.seen)
    share = 100 * unseen.total() / len(struck) if struck else float("nan")
    show(f"{name}: % unseen ({unseen.total()} of {len(struck)} that struck)", share, most=most)
    for (fault, on_known_damage), number in unseen.most_common():
        print(f"  unseen: {number} {fault}{', in a part with known damage' * on_known_damage}")


def measure_simulation(seeds: range) -> None:
    with ProcessPoolExecutor() as pool:
        for suite in simulated.SUITES:
            trials = list(pool.map(partial(simulated.try_case, suite), seeds, chunksize=10))
            show_unseen(f"simulation, {suite}", trials, most=1)
            alarms = [x for x in zip(seeds, trials, strict=True) if x[1].false_alarms]
            show(f"simulation, {suite}: false alarms in {len(seeds)} cases", len(alarms), most=0)
            for seed, trial in alarms[:5]:
                print(f"  false alarm with seed {seed}: {trial.false_alarms[0]}")


def measure_system(system: str, seeds: range) -> None:
    with open_testbed(make_settings({"system": system})) as testbed:
        for name in simulated.SUITES:
            suite, trials = shipped_suite(name), []
            for seed in seeds:
                case = draw_case(suite.cases, testbed.space(suite), f"{name} {seed}")
                cluster = testbed.cluster(suite, plain=False)
                outcome = examine(suite, case, cluster, testbed.catalogue)
                if outcome.new or outcome.undecided:
                    print(f"  left out, with seed {seed}: {outcome}, {outcome.undecided or ''}")
                else:
                    is_known = partial(testbed.catalogue.known, case)
                    fixed_size = testbed.capabilities.fixed_size
                    trials += recorded.try_faults(
                        cluster.history.plays[0], is_known, fixed_size, seed
                    )
            show_unseen(f"{system}, {name}", trials)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000, help="simulated, of all suites")
    parser.add_argument("--real-cases", type=int, default=6, help="of each suite and system")
    parser.add_argument("--system", action="append", help="a real one (default: all)")
    parser.add_argument("--first-seed", type=int, default=3_000_000)
    flags = parser.parse_args()
    first = flags.first_seed
    if flags.cases:
        measure_simulation(range(first, first + -(-flags.cases // len(simulated.SUITES))))
    for system in (flags.system or all_systems()) if flags.real_cases else ():
        measure_system(system, range(first, first + flags.real_cases))


if __name__ == "__main__":
    main()
