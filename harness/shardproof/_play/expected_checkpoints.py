"""The reference model says which checkpoints should exist, and what each may restore to."""

from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

from shardproof._cases.steps import Move
from shardproof._play.location import CheckpointFacts
from shardproof._state.snapshot import Snapshot


@dataclass(eq=False)
class ExpectedCheckpoint:
    """One save. Paths are relative to the case's folder."""

    name: PurePosixPath
    prefix: PurePosixPath
    state: Snapshot
    past: CheckpointFacts
    # The restores that its job had made, by their place among the play's.
    after_restores: list[int]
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
    replaces_whole: bool = False  # It was interrupted as it saved over a whole checkpoint.
    written: list[bytes] = field(default_factory=list)  # By an interrupted save, shard by shard.

    @property
    def is_unfinished(self) -> bool:
        return self.past.interrupted and not self.past.acknowledged

    @property
    def has_met_a_fault(self) -> bool:
        return bool(self.past.fault or self.past.damage)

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
        new.note(overwrites=replaces, after_fault=any(x.has_met_a_fault for x in folder.saves))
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
        new.or_else, new.may_refuse = [old.state, *old.or_else] if old else [], True
        new.replaces_whole = bool(old and (old.replaces_whole or not old.may_refuse))
        for each in surplus:  # One that an earlier fault may have taken is no loss of this one's.
            each.may_refuse, each.displaced = True, not each.may_refuse
        return []

    def find(self, label: str) -> ExpectedCheckpoint | None:
        """Returns the save that lies where the labelled one went, or None if that was pruned."""
        saved = self._labels[label]
        return self._folders[saved.prefix.parent].kept.get(saved.key)

    def is_intact(self, label: str) -> bool:
        return self.find(label) is self._labels[label]

    def is_damaged(self, folder: PurePosixPath) -> bool:
        """Tells whether the folder has been damaged since its last save."""
        return any(x.past.damage for x in self._folders.get(folder, Folder()).saves[-1:])

    def asks_system(self, stored: ExpectedCheckpoint) -> bool:
        return stored.past.save_path in self._tracks_latest

    def latest(self) -> ExpectedCheckpoint:
        """Returns the last save. After a fault, the system may name an earlier one as latest."""
        last = self.saves[-1]
        if not (last.may_refuse and self.asks_system(last)):
            return last
        earlier = self.beside(last)[:-1]
        if last.past.fault:  # Only the record as it stood before will do.
            tracked = list(filter(self.asks_system, earlier))
            whole = [at for at, each in enumerate(tracked) if not each.may_refuse or each.displaced]
            names = {each.name for each in tracked[max(whole, default=0) :]}
            earlier = _current([each for each in earlier if each.name in names])
        return replace(last, or_else=[*last.or_else, *(each.state for each in earlier)])

    def has_fallback(self, stored: ExpectedCheckpoint) -> bool:
        """Tells whether its folder had a whole checkpoint before it, to be called the latest."""
        last = self.saves[-1]
        kept = self._folders[stored.prefix.parent].kept.values()
        others = (x for x in kept if x is not last and self.asks_system(x))
        if last.past.interrupted:
            return last.replaces_whole or any(x.displaced or not x.may_refuse for x in others)
        return any(not each.is_unfinished for each in others)

    def before(self, refused: ExpectedCheckpoint) -> ExpectedCheckpoint | None:
        """Returns what an operator tries next: the save before it, if its folder still has that."""
        kept = list(self._folders[refused.prefix.parent].kept.values())
        keys = [each.key for each in kept]
        earlier = kept[: keys.index(refused.key)] if refused.key in keys else []
        return earlier[-1] if earlier else None

    def note_restored(self, stored: ExpectedCheckpoint, actual: Snapshot) -> None:
        """A whole save that came back after an interruption must go on doing so."""
        for each in self._folders[stored.prefix.parent].kept.values():
            if each.displaced and each.state.counters() == actual.counters() != {}:
                each.may_refuse = each.displaced = False

    def beside(self, stored: ExpectedCheckpoint) -> list[ExpectedCheckpoint]:
        """Lists every save that was made in its folder."""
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


def _current(saves: list[ExpectedCheckpoint]) -> list[ExpectedCheckpoint]:
    """Leaves out the saves that a later one has certainly saved over."""
    return [
        each
        for at, each in enumerate(saves)
        if not any(x.name == each.name and not x.is_unfinished for x in saves[at + 1 :])
    ]
