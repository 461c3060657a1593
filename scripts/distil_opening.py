"""Makes a system's stored opening: a few cheap cases that reach all that a long search did.

It goes by coverage alone. Run it on an idle machine, since it compares the cases' seconds. What it
has played is kept in build/openings, and a later call adds to that. Delete it after a change to the
system's release, its adapter or the checks.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from distilling.long_search import LongSearch
from distilling.situations import SeenCase, needed, welcome

from shardproof._config.settings import make_settings
from shardproof._search.stored_opening import StoredOpening, opening_file
from shardproof._search.testbed import open_testbed

SEARCHES = Path(__file__).parents[1] / "build" / "openings"


def by_gain_for_each_second(seen: list[SeenCase]) -> list[SeenCase]:
    """Takes the best case again and again, until none adds a situation that is needed."""
    left = [(each, needed(each), welcome(each)) for each in seen]
    chosen = []
    while left := [each for each in left if each[1]]:
        best = max(left, key=lambda x: (sum(x[1].values()) + sum(x[2].values())) / x[0].seconds)
        chosen.append(best[0])
        had = best[1].keys() | best[2].keys()
        left = [(case, _without(a, had), _without(b, had)) for case, a, b in left]
    return chosen


def _without(situations: dict[str, float], had: set[str]) -> dict[str, float]:
    return {name: weight for name, weight in situations.items() if name not in had}


def without_spares(chosen: list[SeenCase]) -> list[SeenCase]:
    """Later cases may between them have all that an earlier one was chosen for."""
    kept = {id(each): needed(each).keys() for each in chosen}
    for each in sorted(chosen, key=lambda each: -each.seconds):
        if set(kept[id(each)]) <= set().union(*(v for k, v in kept.items() if k != id(each))):
            del kept[id(each)]
    return [each for each in chosen if id(each) in kept]


def write(system: str, chosen: list[SeenCase]) -> None:
    """Each case and each function has one line, so that a change can be reviewed."""
    calls = defaultdict(list)
    for number, each in enumerate(chosen):
        for function in each.functions:
            calls[function].append(number)
    cases = ",\n".join(each.case.model_dump_json(exclude_none=True) for each in chosen)
    listed = ",\n".join(json.dumps({x: calls[x]})[1:-1] for x in sorted(calls))
    text = f'{{"format": 1, "cases": [\n{cases}\n], "calls": {{\n{listed}\n}}}}\n'
    StoredOpening.model_validate_json(text)
    opening_file(system).write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system")
    parser.add_argument("--minutes", type=float, default=20, help="of drawing cases")
    flags = parser.parse_args()
    with open_testbed(make_settings({"system": flags.system})) as testbed:
        search = LongSearch(testbed, SEARCHES / flags.system)
        if flags.minutes:
            search.draw(60 * flags.minutes)
            search.aim()
        chosen = by_gain_for_each_second(without_spares(by_gain_for_each_second(search.seen)))
        seconds = sum(each.seconds for each in chosen) / testbed.jobs
    write(flags.system, chosen)
    print(f"Kept {len(chosen)} of {len(search.seen)} cases, which take about {seconds:.0f} s.")


if __name__ == "__main__":
    main()
