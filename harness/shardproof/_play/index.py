"""A checkpoint's index must name each weight once, in the file that holds it."""

from collections import Counter

from shardproof._check.difference import Difference, Location
from shardproof._rank.adapter import Index


def check_index(index: Index, setting: Location) -> list[Difference]:
    listed, held = ({(name, file) for name, file in x} for x in (index["listed"], index["held"]))
    wrong = {
        "to a file that lacks it": {name for name, _ in listed - held},
        "to no file, or another than holds it": {name for name, _ in held - listed},
        "more than once": _repeated(index["listed"]),
    }
    return [
        Difference(
            kind="misplaced-rows",
            setting=setting,
            problem=f"the index assigns {min(names)!r} {problem}",
            count=len(names),
            total=len(held),
        )
        for problem, names in wrong.items()
        if names
    ]


def _repeated(pairs: list[list[str]]) -> set[str]:
    return {name for name, count in Counter(name for name, _ in pairs).items() if count > 1}
