"""The reference model: which checkpoints should exist, and what each may restore to."""

from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

from shardproof._cases.steps import Move
from shardproof._state.difference import CheckpointFacts
from shardproof._state.snapshot import Snapshot


@dataclass(eq=False)
class ExpectedCheckpoint:
    """One save. Paths are relative to the case's folder."""

    name: PurePosixPath
    prefix: PurePosixPath
    state: Snapshot
    past: CheckpointFacts
    after_restores: list[int]  # The restores that its job had made, by their place in the trace.
    # The numbered saves that its job had gone on from, and how many steps it had taken since the
    # first job began. These come from the case, so they say which names it must not take.
    ancestors: list["ExpectedCheckpoint"] = field(default_factory=list)
    steps: int = 0
    key: str = ""  # In its folder. Saves have the same one if the later rightly replaces the other.
    trained_on: Snapshot | None = None  # The state after a step that overlapped the save.
    # After a fault: other states that would do, and whether an error would.
    or_else: list[Snapshot] = field(default_factory=list)
    may_refuse: bool = False
    displaced: bool = False  # The interrupted save was to prune it.

    def note(self, **facts: Any) -> None:
        self.past = self.past.model_copy(update=facts)


@dataclass
class Folder:
    kept: dict[str, ExpectedCheckpoint] = field(default_factory=dict)  # By key, oldest first.
    saves: list[ExpectedCheckpoint] = field(default_factory=list)  # All that were ever made here.


class ExpectedCheckpoints:
    def __init__(self, tracks_latest: tuple[str, ...]) -> None:
        self.saves: list[ExpectedCheckpoint] = []
        self._tracks_latest = tracks_latest
        self._folders: dict[PurePosixPath, Folder] = {}
        self._labels: dict[str, ExpectedCheckpoint] = {}

    def add(
        self, new: ExpectedCheckpoint, label: str | None, keep: int | None, whole: bool
    ) -> list[ExpectedCheckpoint]:
        """Returns the saves that this one prunes. Unless it is `whole`, it may not have landed."""
        folder = self._folders.setdefault(new.prefix.parent, Folder())
        namesake = next((each for each in reversed(folder.saves) if each.name == new.name), None)
        replaces = namesake is not None and _may_replace(new, namesake)
        new.key = namesake.key if namesake and replaces else str(len(self.saves))
        new.note(overwrites=replaces)
        for earlier in folder.kept.values():
            earlier.note(followed=True)
            if earlier.prefix != new.prefix:
                earlier.note(overtaken=True)
        old = folder.kept.pop(new.key, None)
        folder.kept[new.key] = new
        folder.saves.append(new)
        self.saves.append(new)
        if label:
            self._labels[label] = new
        surplus = list(folder.kept.values())[:-keep] if keep else []
        if whole:
            return [folder.kept.pop(each.key) for each in surplus]
        new.or_else, new.may_refuse = [old.state] if old else [], True
        for each in surplus:
            each.may_refuse = each.displaced = True
        return []

    def find(self, label: str) -> ExpectedCheckpoint | None:
        """What lies where the labelled save went, which may be a later save. None if pruned."""
        saved = self._labels[label]
        return self._folders[saved.prefix.parent].kept.get(saved.key)

    def is_intact(self, label: str) -> bool:
        return self.find(label) is self._labels[label]

    def asks_system(self, stored: ExpectedCheckpoint) -> bool:
        return stored.past.save_path in self._tracks_latest

    def latest(self) -> ExpectedCheckpoint:
        """The last save. After a fault, a system's record of the latest may name an earlier one."""
        last = self.saves[-1]
        if not (last.may_refuse and self.asks_system(last)):
            return last
        earlier = self.beside(last)[:-1]
        if last.past.fault:  # Only the record as it stood before will do.
            names = [each.name for each in earlier if self.asks_system(each)][-1:]
            earlier = [each for each in earlier if each.name in names][-1:]
        return replace(last, or_else=[*last.or_else, *(each.state for each in earlier)])

    def has_fallback(self, stored: ExpectedCheckpoint) -> bool:
        """Whether its folder had a whole checkpoint before it, to be called the latest."""
        last = self.saves[-1]
        kept = self._folders[stored.prefix.parent].kept.values()
        was_saved_over = last.past.interrupted and last.or_else
        return bool(was_saved_over) or any(x is not last and self.asks_system(x) for x in kept)

    def beside(self, stored: ExpectedCheckpoint) -> list[ExpectedCheckpoint]:
        """Every save that was made in its folder."""
        return self._folders[stored.prefix.parent].saves

    def move(self, step: Move) -> None:
        for place, folder in list(self._folders.items()):
            if to := step.shift(place):
                self._folders[to] = self._folders.pop(place)
                if step.do == "copy":  # The labels follow the copy.
                    twins = {each: replace(each) for each in folder.saves}
                    kept = {name: twins[each] for name, each in folder.kept.items()}
                    self._folders[place] = Folder(kept, list(twins.values()))
                for each in folder.saves:
                    each.name, each.prefix = to / each.name.name, to / each.prefix.name
                    each.note(moved=True, path=str(each.prefix))


def _may_replace(new: ExpectedCheckpoint, old: ExpectedCheckpoint) -> bool:
    """The system gave both one name. If it should not have, both must still restore."""
    if old in new.ancestors and old.steps < new.steps:
        return False
    # The prefix "step", numbered 5, meets the prefix "step-5".
    prefixes = (old.prefix.name, new.prefix.name)
    return old.prefix == new.prefix or all(map(new.name.name.startswith, prefixes))
