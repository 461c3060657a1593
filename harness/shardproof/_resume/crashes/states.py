"""Lists the states that a crash can leave, from the recorded operations of a save.

After a kill, the folder has the operations up to some point, and perhaps a part of the next write.
A power cut can also lose whatever was not synced by then. A file's data is safe once the file has
been synced, and a name once its folder has. All else may be lost in any combination, which is far
too many to try. So these are tried: all of it, all data, all names, and each file or name alone.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, TypeVar

from shardproof._resume.crashes.tree import EVERY_NODE, FolderTree, RecordedData, RecordedOperation

_Item = TypeVar("_Item")


class CrashState(NamedTuple):
    point: int  # So many operations had happened.
    cut: int = 0  # And so many bytes of the next, which is a write.
    lost: tuple[int, ...] = ()  # The places of the operations that a power cut undoes.
    blank: tuple[int, ...] = ()  # Of the writes that leave their length, but only zeros.
    words: str = ""  # What the power cut loses.


class StateToTry(NamedTuple):
    state: CrashState
    is_telling: bool  # A sample takes these first. The others are finer steps between them.


def tree_of(
    contents: RecordedData, operations: Sequence[RecordedOperation], state: CrashState
) -> FolderTree:
    tree, lost, blank = FolderTree(contents), set(state.lost), set(state.blank)
    for at, operation in enumerate(operations[: state.point + bool(state.cut)]):
        change = operation.changes[0]
        if at == state.point:
            operation = operation._replace(changes=(change._replace(size=state.cut),))
        elif at in blank:
            end = change._replace(offset=change.offset + change.size, size=0, digest="")
            operation = operation._replace(changes=(end,))
        if at not in lost:
            tree.apply(operation)
    return tree


def after_a_kill(
    operations: Sequence[RecordedOperation], places: range, is_log: Callable[[str], bool]
) -> Iterator[StateToTry]:
    """Yields them in the order of time, from the state before the first of these operations."""
    yield StateToTry(CrashState(places.start), True)
    own = (at for at in places if operations[at].kind != "sync" and not is_log(operations[at].path))
    halves = _halves(operations, places)
    for _, group in groupby(own, lambda at: (operations[at].kind, operations[at].node)):
        for at in (alike := list(group)):
            change = operations[at].changes[0]
            if change.kind == "write" and change.size > 1:
                half = halves[change.node] - change.offset
                has_the_middle = 0 < half < change.size
                cut = half if has_the_middle else change.size // 2
                yield StateToTry(CrashState(at, cut), has_the_middle or not alike[1:])
            yield StateToTry(CrashState(at + 1), change.kind != "write" or at == alike[-1])


def after_a_power_cut(
    operations: Sequence[RecordedOperation], places: range, is_log: Callable[[str], bool]
) -> Iterator[StateToTry]:
    """The power fails where most is at stake: after a change of name, or just before a sync."""
    unsynced: defaultdict[int, list[int]] = defaultdict(list)  # By the node that must be synced.
    for at, operation in enumerate(operations[: places.stop]):
        follows_a_name = operations[at - 1].kind == "name" and not is_log(operations[at - 1].path)
        if at == places.start or (at in places and (follows_a_name or operation.kind == "sync")):
            yield from _losses(operations, at, unsynced)
        change = operation.changes[0]
        if change.kind != "sync":
            unsynced[name[0] if (name := change.new or change.old) else change.node].append(at)
        elif change.node == EVERY_NODE:
            unsynced.clear()
        else:
            unsynced.pop(change.node, None)
    yield from _losses(operations, places.stop, unsynced)


def even_sample(items: Sequence[_Item], most: int, seed: int = 0) -> list[_Item]:
    """The seed shifts the sample, so that checks with other seeds try other items."""
    if len(items) <= most:
        return list(items)
    return [items[(turn * len(items) + seed % len(items)) // most] for turn in range(most)]


def _halves(operations: Sequence[RecordedOperation], places: range) -> dict[int, int]:
    """Returns the middle of each file that is written."""
    middles: defaultdict[int, int] = defaultdict(int)
    for change in (operations[at].changes[0] for at in places):
        middles[change.node] = max(middles[change.node], (change.offset + change.size) // 2)
    return middles


def _losses(
    operations: Sequence[RecordedOperation], point: int, unsynced: dict[int, list[int]]
) -> Iterator[StateToTry]:
    def losing(
        words: str, lost: Sequence[int], blank: Sequence[int] = (), is_telling: bool = False
    ) -> Iterator[StateToTry]:
        if lost or blank:
            yield StateToTry(CrashState(point, 0, (*lost,), (*blank,), words), is_telling)

    pending = sorted(at for own in unsynced.values() for at in own)
    names = [at for at in pending if operations[at].kind == "name"]
    data = [at for at in pending if operations[at].kind != "name"]
    yield from losing("all data that was not synced", data, is_telling=True)
    yield from losing("all names that were not synced", names, is_telling=True)
    yield from losing("all that was not synced", pending, is_telling=True)
    for at in names:
        yield from losing(operations[at].words, [at])
    for own in (each for each in unsynced.values() if operations[each[0]].kind != "name"):
        writes, path = [at for at in own if operations[at].kind == "write"], operations[own[0]].path
        yield from losing(f"the changes to {path}", own)
        yield from losing(f"the data of {path}", writes)
        yield from losing(f"the first write to {path}", writes[:1])
        yield from losing(f"the data of {path}, but not its length", (), writes)
