"""Finds, in a run's file operations, where each save begins and where a kill would tell most."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from shardproof._files.series import without_steps
from shardproof._processes.gate import FileOperation

_CREATING = ("mkdir", "open", "rename")
_NUMBER = re.compile(r"\d{1,30}")

Point = tuple[str, str, int]  # A kind of operation, a path, and how many such there were by then.


def later_saves(operations: Sequence[FileOperation], steps: int) -> list[int]:
    """The places at which a save begins that is not the first. The one before is then complete.

    A save begins when the job makes a file that it has made before, but for the step in its name.
    """
    templates, starts = _templates(operations, steps), []
    made: dict[tuple[str, str], FileOperation] = {}
    for at, operation in enumerate(operations):
        if operation.kind in _CREATING:
            key = operation.kind, templates[operation.path]
            # Two ranks may open the same file in one save.
            if (last := made.get(key)) and (last.path != operation.path or last == operation):
                starts.append(at)
                made = {}
            made[key] = operation
    return starts


class PointCounter:
    """Names a run's operations in a way that holds in another run, where ranks take other turns."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()

    def point_of(self, operation: FileOperation) -> Point:
        self._counts[operation[:2]] += 1
        return (*operation[:2], self._counts[operation[:2]])


def kill_points(operations: Sequence[FileOperation], count: int, seed: int) -> list[int]:
    """Places just after a change to the folder. Each kind of change gets its turn."""
    source = random.Random(seed)
    after = defaultdict(list)
    for at in range(1, len(operations)):
        after[operations[at - 1].kind].append(at)
    for places in after.values():
        source.shuffle(places)
    order = {"open": 0, "rename": 1, "unlink": 2, "mkdir": 3, "write": 4}
    ranked = sorted(
        (turn, order.get(kind, len(order)), at)
        for kind, places in after.items()
        for turn, at in enumerate(places)
    )
    return [at for _, _, at in ranked[:count]]


def spread(choices: Sequence[int], count: int) -> list[int]:
    """So many of them, evenly spaced and away from the ends."""
    places = (len(choices) * (turn + 1) // (count + 1) for turn in range(count))
    return list(choices) if len(choices) <= count else sorted({choices[at] for at in places})


def _templates(operations: Sequence[FileOperation], steps: int) -> dict[str, str]:
    """A name such as model_8.pt holds a step if one of its kind has the run's last step."""
    paths = {operation.path for operation in operations}
    numbers = defaultdict(set)
    for top in {path.partition("/")[0] for path in paths}:
        numbers[_NUMBER.sub("N", top)].add(tuple(map(int, _NUMBER.findall(top))))

    def template(path: str) -> str:
        top, *rest = path.split("/")
        own = numbers[_NUMBER.sub("N", top)]
        has_steps = (steps,) in own and (0,) not in own
        return "/".join(
            [_NUMBER.sub("N", top) if has_steps else without_steps(top), *map(without_steps, rest)]
        )

    return {path: template(path) for path in paths}
