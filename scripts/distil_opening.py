"""Makes a system's stored opening: a few cheap cases that reach all that a long search did.

It goes by coverage alone. Run it on an idle machine, since it compares the cases' seconds. What it
has played is kept in build/openings, and a later call adds to that. Delete it after a change to the
system's release, its adapter or the checks.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from distilling.cover import cheap_cover
from distilling.long_search import LongSearch
from distilling.situations import SeenCase

from shardproof._config.settings import make_settings
from shardproof._search.stored_opening import StoredOpening, opening_file
from shardproof._search.testbed import open_testbed

SEARCHES = Path(__file__).parents[1] / "build" / "openings"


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
    parser.add_argument("--minutes", type=float, default=10, help="of drawing cases at random")
    parser.add_argument("--rounds", type=int, default=6, help="of looking for cheaper cases")
    flags = parser.parse_args()
    with open_testbed(make_settings({"system": flags.system})) as testbed:
        search = LongSearch(testbed, SEARCHES / flags.system)
        search.recall()
        if flags.minutes:
            search.draw(60 * flags.minutes)
        for number in range(flags.rounds):
            search.bargain()
            if number == flags.rounds // 2:
                search.aim()
            if number >= flags.rounds // 2:
                search.trim()
        chosen = cheap_cover(search.seen)
        seconds = sum(each.seconds for each in chosen) / testbed.jobs
    write(flags.system, chosen)
    print(f"Kept {len(chosen)} of {len(search.seen)} cases, which take about {seconds:.0f} s.")


if __name__ == "__main__":
    main()
