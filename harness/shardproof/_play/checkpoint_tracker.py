"""Keeps the reference model of a case's checkpoints in step with the case's folder."""

import zlib
from collections import defaultdict
from pathlib import PurePosixPath

from shardproof._cases.case import Case
from shardproof._cases.steps import Damage, Move, Save
from shardproof._cases.support import save_path_of
from shardproof._core.capabilities import Capabilities, Storage
from shardproof._play.damage import Written, damage, undo_damage
from shardproof._play.disk import Disk
from shardproof._play.expected_checkpoints import ExpectedCheckpoint, ExpectedCheckpoints
from shardproof._play.history import (
    DamagedBytes,
    DamagedSave,
    Harmed,
    Interrupted,
    LeftOver,
    Listed,
    PlayHistory,
    Strike,
)
from shardproof._play.location import Location

DEFAULT_KEEP = 2


class CheckpointTracker:
    def __init__(
        self, case: Case, capabilities: Capabilities, disk: Disk, history: PlayHistory
    ) -> None:
        self._history = history
        self._case = case
        self._capabilities = capabilities
        self._storage = capabilities.storage or Storage({})
        self.expected_checkpoints = ExpectedCheckpoints(self._storage.tracks_latest)
        self.disk = disk
        self.layout = self._storage.layout
        self._written: list[Written] = []
        self._pruned: list[ExpectedCheckpoint] = []
        self._unlisted: ExpectedCheckpoint | None = None  # Interrupted, in a job that is ending.
        self.damaged: DamagedSave | None = None
        self._harmed_files: dict[PurePosixPath, bytes | None] = {}  # As the damage left them.

    def add(
        self, step: Save, new: ExpectedCheckpoint, strike: Strike | None
    ) -> list[ExpectedCheckpoint]:
        """Returns the saves that this one prunes."""
        prunes = save_path_of(step, self._case, self._capabilities) in self._storage.prunes
        keep = (step.keep or DEFAULT_KEEP) if prunes else None
        pruned = self.expected_checkpoints.add(
            new, step.label, keep, whole=not strike or strike.acknowledged
        )
        if strike:
            for each in self.expected_checkpoints.saves:
                if not each.past.interrupted:
                    each.note(fault=strike.plan.fault, fault_rank=strike.plan.rank)
            new.note(interrupted=True, acknowledged=strike.acknowledged)
            self._unlisted = new
        elif self._case.is_history:
            # A file of no known kind, such as a description of the model, may serve every save.
            files = (path for each in pruned for path in self.disk.files_of(each.name))
            doomed = {path for path in files if self._storage.kind_of(str(path)) != "other"}
            written = self.disk.note_save(new.name, doomed)
            if self._case.has_damage:
                self._written.append(
                    {path: self.disk.inside(path).read_bytes() for path in written}
                )
        self._history.add(
            Listed(self.disk.sizes(), list(self._written[-1]) if self._written else ())
        )
        return pruned

    def is_numbered(self, stored: ExpectedCheckpoint) -> bool:
        return stored.past.save_path in (*self._storage.numbered, *self._storage.prunes)

    def list_interrupted_files(self) -> None:
        """Notes what an interrupted save wrote, once its job has ended. No later save owns that."""
        if self._unlisted is None:
            return
        shards: defaultdict[str, bytes] = defaultdict(bytes)
        changes = self.disk.changes()
        for path in (path for path, size in changes.items() if size is not None):
            if self._storage.kind_of(str(path)) != "other":  # Temporary files have no known kind.
                shards[self.layout.shard_of(str(path))] += self.disk.inside(path).read_bytes()
        self._unlisted.written = list(shards.values())
        self._history.plays[-1].of(Interrupted)[-1].left = changes
        self._unlisted = None
        self.disk.note_save(PurePosixPath())

    def left_over(
        self, pruned: list[ExpectedCheckpoint], setting: Location, saves_of_job: int
    ) -> list[LeftOver]:
        """Lists what is left, after the last save, of the checkpoints pruned in its folder.

        To delete late and never to delete are two faults, so the files get a second look.
        """
        last = self.expected_checkpoints.saves[-1]
        beside = self.expected_checkpoints.beside(last)
        overdue = [each for each in self._pruned if each in beside and each.name != last.name]
        overdue = [each for each in overdue if not any(x.has_met_a_fault for x in beside)]
        self._pruned = [each for each in self._pruned if each not in beside] + pruned
        leftovers = any(each.state.ranks != last.state.ranks for each in beside)
        setting = setting.model_copy(update={"leftovers": leftovers})
        own = self.expected_checkpoints.saves[-saves_of_job:]
        return [
            LeftOver(
                setting.at(step).noting(earlier_job=each not in own),
                self._history.moment,
                each.name,
                files,
            )
            for step, saves in [("next-save", overdue), ("prune", pruned)]
            for each in saves
            if (files := self.disk.files_of(each.name))
        ]

    def move(self, step: Move) -> None:
        self._history.add(step)
        self.disk.move(step)
        self.expected_checkpoints.move(step)
        self._written = [
            {step.shift(path) or path: content for path, content in files.items()}
            for files in self._written
        ]
        self._harmed_files = {step.shift(k) or k: v for k, v in self._harmed_files.items()}

    def damage(self, step: Damage) -> None:
        undo_damage(self.disk, self._written[-1])
        path, rewrites = damage(step, self.disk, self._storage, self._written)
        self.disk.publish()
        written = self._written[-1]
        self._harmed_files = {each.path: self._read(each.path) for each in rewrites}
        before = b"".join(written.get(each, b"") for each in self._harmed_files)
        self._history.add(Harmed(rewrites, zlib.crc32(before)))
        after = b"".join(filter(None, self._harmed_files.values()))
        narrow = (table.name for table in self._case.model.tables if table.key_dtype == "int32")
        contents = DamagedBytes(before, after, frozenset(narrow), self.layout)
        shard_of = {name: self.layout.shard_of(str(name)) for name in written}
        shards = [
            b"".join(content for name, content in written.items() if shard_of[name] == shard)
            for shard in {shard_of[each] for each in self._harmed_files if each in written}
        ]
        file = self._storage.kind_of(str(path))
        other = self._storage.kind_of(str(rewrites[-1].path)) if rewrites else file
        other_file = other if step.how == "swap" and other != file else None
        last = self.expected_checkpoints.saves[-1]
        self.damaged = DamagedSave(last.state, step.how, file, other_file, contents, shards)
        # The file may serve the whole folder.
        for each in self.expected_checkpoints.beside(last):
            each.may_refuse = True
            each.note(damage=step.how, file=file, other_file=other_file)
        # No system could tell a whole older save of the same name from the one asked for.
        namesakes = [
            each.state for each in self.expected_checkpoints.beside(last) if each.name == last.name
        ]
        last.or_else = namesakes if step.how == "substitute" else []

    def old_damage(self) -> DamagedSave | None:
        """Returns the last damage, unless saves have written over every file that it harmed."""
        remains = any(self._read(path) == left for path, left in self._harmed_files.items())
        is_real = self.damaged and not self.damaged.contents.is_unchanged_by(self.damaged.how)
        return self.damaged if remains and is_real else None

    def _read(self, path: PurePosixPath) -> bytes | None:
        file = self.disk.inside(path)
        return file.read_bytes() if file.is_file() else None
