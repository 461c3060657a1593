"""Finds where one save ends and the next begins, in the sequence of the files that a job made.

A job that saves as it goes makes the same files again and again, under one name or with a growing
number in it. Numbers also name the parts of one save, as in rank0.pt and rank1.pt. Where nothing
tells the two apart, no cut is made, and the job is stopped by its count of steps.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from shardproof._resume.folders import NUMBER


class MadeFile(NamedTuple):
    path: str  # The last that it had, since it may have been written under another.
    size: int


class Cut(NamedTuple):
    at: int  # So many files had been made when the first save was complete.
    saves: int
    main: str  # The first of the largest files that each save has.
    kinds: dict[str, str]  # Of each file that is made again and again, by its path.


def first_cut(files: Sequence[MadeFile], steps: int, known: Collection[str] = ()) -> Cut | None:
    """`known` are kinds that have been seen to recur in another run."""
    kinds = _recurring(files, steps, known)
    sequence = [kinds.get(each.path) for each in files]
    if not (recurring := [each for each in files if each.path in kinds]):
        return None
    main = kinds[max(recurring, key=lambda each: each.size).path]
    counts = Counter(filter(None, sequence))
    if (saves := counts[main]) < 2:
        return None
    # A save may write a file twice, and a job may write another at each step.
    quotas = {kind: max(1, round(count / saves)) for kind, count in counts.items()}
    seen: Counter[str] = Counter()
    for at, kind in enumerate(sequence):
        if kind and seen[kind] == quotas[kind]:
            # Ranks that do not wait for one another may be in different saves.
            is_complete = all(seen[each] for each, count in counts.items() if count >= saves)
            first = next(each.path for each in recurring if kinds[each.path] == main)
            return Cut(at, saves, first, kinds) if is_complete else None
        seen[kind or ""] += 1
    return None


def _recurring(files: Sequence[MadeFile], steps: int, known: Collection[str]) -> dict[str, str]:
    counts = Counter(each.path for each in files)
    kinds = {path: path for path, count in counts.items() if count > 1 or path in known}
    repeats = [at for at, each in enumerate(files) if each.path in kinds]
    series: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
    for at, each in enumerate(files):
        for kind, number in _readings(each.path) if each.path not in kinds else ():
            series[kind].append((at, number))
    for kind, members in series.items():
        if kind in known or _is_series(members, repeats, steps):
            for at, _ in members:
                kinds.setdefault(files[at].path, kind)
    return kinds


def _readings(path: str) -> Iterator[tuple[str, float]]:
    """Yields each way in which a number of the path may be a step, with the kind that follows."""
    for number in (each for each in NUMBER.finditer(path) if each[0].isdecimal()):
        before, after = path[: number.start()], path[number.end() :]
        yield f"{before}*{after}", int(number[0])
        # The same name may hold an epoch or a score too.
        folder, slash, start = before.rpartition("/")
        end, *rest = after.partition("/")
        own = f"{NUMBER.sub('N', start)}*{NUMBER.sub('N', end)}"
        if own != f"{start}*{end}":
            yield "".join([folder, slash, own, *rest]), int(number[0])


def _is_series(members: list[tuple[int, float]], repeats: list[int], steps: int) -> bool:
    strides = {later - earlier for (_, earlier), (_, later) in pairwise(members)}
    if not strides or min(strides) < 1:
        return False
    are_apart = all(any(a < at < b for at in repeats) for (a, _), (b, _) in pairwise(members))
    are_steps = members[0][1] == max(strides) > 1 and members[-1][1] <= steps
    return are_apart or are_steps
