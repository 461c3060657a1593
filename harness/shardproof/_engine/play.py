"""Plays a case's steps on real jobs, and records what the jobs held. It judges nothing."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from shardproof._cases.case import Case, Key, Plant, Restore, Save, Step, Train
from shardproof._cases.rows import awkward_rows, seeded_rows
from shardproof._cases.support import options_of
from shardproof._engine.substance import require_substance
from shardproof._errors import Undecided
from shardproof._jobs.job import Job, RankFailure
from shardproof._jobs.launcher import Launcher
from shardproof._state.difference import Difference, Setting
from shardproof._state.snapshot import Contents, Copy, Part, Snapshot, split_rows
from shardproof._systems.definition import Capabilities


@dataclass
class Saved:
    setting: Setting
    before: Snapshot
    after: Snapshot


@dataclass
class Restored:
    setting: Setting
    saved: Snapshot
    actual: Snapshot
    lookups: dict[Part, Contents] = field(default_factory=dict)


@dataclass
class Trace:
    saves: list[Saved] = field(default_factory=list)
    restores: list[Restored] = field(default_factory=list)
    final: Snapshot | None = None  # None if a rank failed.
    failure: Difference | None = None


class Player:
    def __init__(self, case: Case, offers: Capabilities) -> None:
        self._case = case
        self._offers = offers
        self._tables = {table.name: table for table in case.model.tables}
        self._played: list[Step] = []
        self._seen: dict[str, set[Key]] = {name: set() for name in self._tables}
        self._ranks = 0
        self._checkpoint = ""
        self._saves_in_folders: list[tuple[PurePosixPath, int]] = []
        self._trace = Trace()
        # None until the job saves or restores: before that, a failure is no checkpoint's fault.
        self._setting: Setting | None = None

    def play(self, launchers: Sequence[Launcher], workdir: Path, plain: bool) -> Trace:
        options = options_of(self._case, self._offers)
        model = self._case.model.model_dump() | {"options": options}
        try:
            for salt, (ranks, steps) in enumerate(self._case.jobs()):
                self._setting = None
                self._ranks = ranks
                with launchers[-1 if salt else 0].job(ranks, workdir, plain) as job:
                    job.call("build", model=model, salt=salt, ranks=ranks)
                    for step in steps:
                        self._take(step, job)
                        self._played.append(step)
                    if salt == len(self._case.rank_counts) - 1:
                        self._trace.final = self._snapshot(job)
                    self._now("exit")
        except RankFailure as failure:
            self._trace.final = None
            self._trace.failure = self._blame(failure)
        return self._trace

    def _take(self, step: Step, job: Job) -> None:
        if isinstance(step, Plant):
            for name, keys in step.keys.items():
                job.call(
                    "insert", table=name, keys=keys, rows=awkward_rows(self._tables[name], keys)
                )
        elif isinstance(step, Train):
            self._train(step, job)
        elif isinstance(step, Save):
            self._save(step, job)
        elif isinstance(step, Restore):
            self._restore(step, job)

    def _train(self, step: Train, job: Job) -> None:
        self._now("train")
        for name, keys in step.keys.items():
            # New to the case, not to the table: a row that a restore lost must stay lost.
            if new := [key for key in dict.fromkeys(keys) if key not in self._seen[name]]:
                job.call("insert", table=name, keys=new, rows=seeded_rows(self._tables[name], new))
                self._seen[name].update(new)
        job.call_each(
            "train",
            [
                {"batch": {name: _share(step, name, rank, job.size) for name in self._tables}}
                for rank in range(job.size)
            ],
        )

    def _save(self, step: Save, job: Job) -> None:
        before = self._snapshot(job)
        self._setting = Setting(step="save", saved_ranks=self._ranks)
        self._saves_in_folders.append((PurePosixPath(step.to).parent, self._ranks))
        self._checkpoint = job.call("save", prefix=step.to)[0]
        self._trace.saves.append(Saved(self._setting, before, self._snapshot(job)))

    def _restore(self, step: Restore, job: Job) -> None:
        if step.slots == "before":
            job.call("build_slots")
        saved = self._trace.saves[-1].before
        folder, _ = self._saves_in_folders[-1]
        self._setting = Setting(
            step="restore",
            saved_ranks=saved.ranks,
            restored_ranks=self._ranks,
            slots=step.slots,
            leftovers=any(
                place == folder and ranks != saved.ranks for place, ranks in self._saves_in_folders
            ),
        )
        job.call("restore", checkpoint=self._checkpoint)
        restored = Restored(self._setting, saved, self._snapshot(job))
        self._trace.restores.append(restored)
        self._now("lookup")
        for part, contents in restored.actual.parts.items():
            expected = saved.parts[part].copies if part.role == "table" else {}
            if keys := [key for key in contents.copies if key in expected]:
                looked_up = Contents(contents.dtype)
                for rank, rows in enumerate(job.call("lookup", table=part.name, keys=keys)):
                    for key, row in zip(keys, split_rows(rows, len(keys)), strict=True):
                        looked_up.add(key, Copy(rank, row))
                restored.lookups[part] = looked_up

    def _snapshot(self, job: Job) -> Snapshot:
        snapshot = Snapshot.gather([shard for shards in job.call("export") for shard in shards])
        if self._setting is None:
            so_far = self._case.model_copy(update={"steps": self._played})
            require_substance(snapshot, so_far, self._offers)
        return snapshot

    def _now(self, step: str) -> None:
        if self._setting:
            self._setting = self._setting.at(step)

    def _blame(self, failure: RankFailure) -> Difference:
        if self._setting is None:
            raise Undecided(
                f"rank {failure.rank} failed before it saved or restored anything: "
                f"{failure.error}\n{failure.log}"
            )
        # TensorFlow's messages start with a long tag in double braces.
        headline = textwrap.shorten(
            re.sub(r"\{\{.*?\}\}", "", failure.error), 160, placeholder=" ..."
        )
        return Difference(
            kind=failure.kind,
            setting=self._setting,
            problem=headline
            if failure.kind == "hang"
            else f"rank {failure.rank} failed: {headline}",
            error=failure.error,
            log=failure.log,
        )


def _share(step: Train, table: str, rank: int, size: int) -> list[Key]:
    keys = step.keys.get(table, [])
    if step.feed == "split":
        return keys[rank::size]
    return keys if step.feed == "all" or rank == 0 else []
