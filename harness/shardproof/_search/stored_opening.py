"""A stored opening is a fixed list of cases with which every run of a shipped system begins.

scripts/distil_opening.py chooses them from a long search, so that between them they reach all that
it did. A system without one has an opening that is drawn from the run's seed.
"""

from collections import Counter
from pathlib import Path
from typing import Literal

from shardproof._cases.case import Case
from shardproof._cases.support import unsupported
from shardproof._core import json_files
from shardproof._core.json_files import DictOf, ListOf, Record
from shardproof._core.shipped import OPENINGS_FOLDER
from shardproof._search.testbed import Testbed

# Each case stands for what no other has. If the settings rule out many, too much is missing.
_LEAST_SHARE_THAT_FITS = 2 / 3


class StoredOpening(Record):
    format: Literal[1] = 1
    cases: ListOf[Case]  # In the order of what they add for each second.
    calls: DictOf[str, ListOf[int]]  # For each function of the library, the cases that run it.


def opening_file(system: str) -> Path:
    return OPENINGS_FOLDER / f"{system}.json"


def opening_cases(testbed: Testbed) -> list[tuple[Case, bool]]:
    """Returns those that the run can play, each with whether it runs a changed function.

    The more of those it runs, the earlier it comes.
    """
    settings, code = testbed.settings, testbed.library_code
    if not (file := opening_file(settings.system.name)).is_file():
        return []
    opening = json_files.read(file, StoredOpening, "opening")
    suites = {x.name for x in settings.suites.values() if settings.is_timed(x) and not x.source}
    wanted = {at: case for at, case in enumerate(opening.cases) if case.suite in suites}
    fitting = [
        at
        for at, case in wanted.items()
        if max(case.rank_counts) <= testbed.max_ranks
        and not unsupported(case, testbed.capabilities)
    ]
    if len(fitting) < _LEAST_SHARE_THAT_FITS * len(wanted):
        return []
    changed = code.changed_functions if code else ()
    runs = Counter(at for function in changed for at in opening.calls.get(function, ()))
    return [(wanted[at], bool(runs[at])) for at in sorted(fitting, key=lambda at: -runs[at])]
