"""Tells a series of checkpoints, such as step-9 and step-10, from the parts of one checkpoint."""

import re
from collections import defaultdict
from collections.abc import Iterable

from shardproof._files.files import in_number_order
from shardproof._files.stores import StorePath

# Any other number, as in rank0.pt or model_1.pt, may be that of a part, so all of those are read.
_STEP = re.compile(
    r"(?i)(^(?=\d+(?:\.\D.*)?$)|(?:steps?|epoch|iter|iteration|checkpoint|ckpt|update)[-_=. ]?)"
    r"(\d{1,30})"
)
# A name such as epoch=3-loss=0.52.ckpt holds a score too.
_SCORE = re.compile(r"(?<=[-_=])\d+\.\d+")


def latest_of_each(
    entries: Iterable[StorePath],
) -> tuple[dict[StorePath, str], dict[StorePath, list[StorePath]]]:
    """The entries to read, each with a label that has no step in it, and with its earlier ones."""
    labels, earlier = {}, {}
    for label, members in all_series(entries).items():
        labels[members[-1]], earlier[members[-1]] = label, members[:-1]
    return labels, earlier


def all_series(entries: Iterable[StorePath]) -> dict[str, list[StorePath]]:
    """Returns them by label, in the order of their numbers. An entry with no step stands alone."""
    series: defaultdict[str, list[StorePath]] = defaultdict(list)
    for entry in sorted(entries, key=lambda x: (steps_in(x.name), in_number_order(x.name))):
        series[entry.name if _is_part(entry) else without_steps(entry.name)].append(entry)
    return series


def without_steps(name: str) -> str:
    return _STEP.sub(r"\1N", _SCORE.sub("N", name)) if steps_in(name) else name


def steps_in(name: str) -> list[int]:
    return [int(number) for _, number in _STEP.findall(name)]


def _is_part(entry: StorePath) -> bool:
    """Files that are named 0.pt, 1.pt and so on are more likely those of ranks than of steps."""
    number, dot, rest = entry.name.partition(".")
    return (
        bool(dot)
        and number.isdecimal()
        and all(entry.with_name(f"{x}.{rest}").exists() for x in "01")
    )
