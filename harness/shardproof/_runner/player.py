"""Plays a case's steps on real jobs, and records what the jobs held. It judges nothing."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from shardproof._cases.case import Case
from shardproof._cases.rows import awkward_rows, seeded_rows
from shardproof._cases.steps import Damage, Key, Move, Plant, Remove, Restore, Save, Step, Train
from shardproof._cases.support import options_of, save_path_of
from shardproof._core.capabilities import Capabilities, fits
from shardproof._core.errors import Undecided
from shardproof._jobs.job import Job, RankFailure
from shardproof._jobs.launcher import Launcher
from shardproof._repro.journal import Began, Called, Interrupted, Journal, Listed, Started
from shardproof._runner.blame import blame
from shardproof._runner.checkpoint_tracker import DEFAULT_KEEP, CheckpointTracker
from shardproof._runner.expected_checkpoints import ExpectedCheckpoint
from shardproof._runner.interrupt import interrupt_save
from shardproof._runner.preconditions import require_preconditions
from shardproof._runner.trace import Refused, Restored, Saved, Trace
from shardproof._state.difference import CheckpointFacts, Difference, Location
from shardproof._state.index import check_index
from shardproof._state.overlapping_save import closest_mixture
from shardproof._state.planted import check_planted
from shardproof._state.snapshot import Contents, RowKey, Snapshot, split_rows


class _NoLatest(Exception):
    pass


class Player:
    def __init__(
        self,
        case: Case,
        capabilities: Capabilities,
        workdir: Path,
        journal: Journal,
        lists_first: bool = False,
    ) -> None:
        """With `lists_first`, a job's state is also recorded just before it restores."""
        self._lists_first = lists_first
        self._journal = journal
        journal.append(Began(case.spelling))
        self._case = case
        self._capabilities = capabilities
        self._options = options_of(case, capabilities)
        self._workdir = workdir
        self._tracker = CheckpointTracker(case, capabilities, workdir, journal)
        self._tables = {table.name: table for table in case.model.tables}
        self._seen: dict[str, set[Key]] = {name: set() for name in self._tables}
        self._trace = Trace()
        self._step_number = 0
        self._whole_restores: range | None = None  # Those that came before any damage.
        self._rewound = False
        # Of the current job:
        self._ranks = 0
        self._saves = 0
        self._restores: list[int] = []
        self._restoring: ExpectedCheckpoint | None = None
        self._ancestors: list[ExpectedCheckpoint] = []
        self._steps = 0
        self._planted: dict[str, dict[RowKey, bytes]] = {}  # Rows that must still be as they came.
        self._due: list[Snapshot] = []  # Straight after a restore, the states that would do.
        # None until the job saves or restores: before that, a failure is no checkpoint's fault.
        self._setting: Location | None = None

    def play(self, launchers: Sequence[Launcher], plain: bool) -> Trace:
        start = 1
        for salt, (ranks, steps) in enumerate(self._case.jobs()):
            numbered = list(enumerate(steps, start + 1))
            start += 1 + len(steps)
            between = steps[-1] if steps and isinstance(steps[-1], Move | Damage) else None
            if self._restores_a_removed_save(steps):
                self._trace.superseded += 1
            else:
                self._ranks, self._saves, self._restores = ranks, 0, []
                self._setting = self._restoring = None
                self._due = []
                try:
                    launcher = launchers[-1 if salt else 0]
                    processes = self._capabilities.processes(ranks, self._options)
                    self._journal.append(
                        started := Started(processes, launcher is not launchers[0])
                    )
                    with launcher.job(processes, self._workdir, plain) as job:
                        try:
                            self._play_job(job, salt, numbered)
                        finally:
                            started.logs = job.logs()
                except (RankFailure, _NoLatest) as failure:
                    self._record(failure)
                    if any(isinstance(step, Save) for step in steps):
                        break  # Later jobs need what this one was to leave.
            if isinstance(between, Move):
                self._tracker.move(between)
            elif between:
                if self._whole_restores is None and self._trace.failures:
                    break  # What fails on whole files has nothing to say about damaged ones.
                self._whole_restores = self._whole_restores or range(len(self._trace.restores))
                self._tracker.damage(between)
        if self._trace.failures:
            self._trace.final = None
        return self._trace

    def _restores_a_removed_save(self, steps: list[Step]) -> bool:
        """Whether the job would only restore a save that has been pruned, or saved over whole."""
        if len(steps) != 1 or not isinstance(steps[0], Restore) or not steps[0].of:
            return False
        return not self._tracker.expected_checkpoints.is_intact(steps[0].of)

    def _play_job(self, job: Job, salt: int, steps: list[tuple[int, Step]]) -> None:
        model = self._case.model.model_dump() | {"options": self._options}
        self._call(job, "build", model=model, salt=salt, ranks=self._ranks)
        for self._step_number, step in steps:
            self._take(step, job)
        if self._step_number == len(self._case.steps):
            self._trace.final = self._snapshot(job)
        self._now("exit")
        if not job.is_killed:
            self._note("leave", [{}])  # The launcher makes this call.

    def _call(self, job: Job, method: str, **arguments: Any) -> list[Any]:
        return self._call_each(job, method, [arguments] * job.size)

    def _call_each(
        self, job: Job, method: str, arguments: Sequence[Mapping[str, Any]]
    ) -> list[Any]:
        self._note(method, arguments)
        return job.call_each(method, arguments)

    def _note(self, method: str, arguments: Sequence[Mapping[str, Any]]) -> Called:
        number = self._step_number
        self._journal.append(
            call := Called(method, arguments, self._case.steps[number - 1], number)
        )
        return call

    @property
    def _moment(self) -> int:
        return len(self._journal) - 1

    def _take(self, step: Step, job: Job) -> None:
        self._due = []
        match step:
            case Plant():
                for name, keys in step.keys.items():
                    rows = awkward_rows(self._tables[name], keys)
                    self._call(job, "insert", table=name, keys=keys, rows=rows)
                    if not self._tracker.expected_checkpoints.saves:
                        planted = zip(keys, split_rows(rows, len(keys)), strict=True)
                        self._planted.setdefault(name, {}).update(planted)
            case Train():
                self._steps += 1
                if (
                    self._capabilities.fixed_size
                ):  # An optimizer may rewrite every row of such a table.
                    self._planted.clear()
                self._train(step, job)
            case Remove():
                self._now("train")
                for name, keys in step.keys.items():
                    self._call(job, "remove", table=name, keys=keys)
            case Save():
                self._save(step, job)
            case Restore():
                self._restore(step, job)

    def _train(self, step: Train, job: Job) -> None:
        self._now("train")
        for name, keys in step.keys.items():
            # New to the case, not to the table: a row that a restore lost must stay lost.
            if new := [key for key in dict.fromkeys(keys) if key not in self._seen[name]]:
                self._call(
                    job, "insert", table=name, keys=new, rows=seeded_rows(self._tables[name], new)
                )
                self._seen[name].update(new)
        self._call_each(
            job,
            "train",
            [
                {"batch": {name: _share(step, name, rank, job.size) for name in self._tables}}
                for rank in range(job.size)
            ],
        )

    def _save(self, step: Save, job: Job) -> None:
        disk = self._tracker.disk
        before = self._snapshot(job)
        self._check_planted(before)
        save_path = save_path_of(step, self._case, self._capabilities)
        past = CheckpointFacts(
            path=step.to, save_path=save_path, earlier_saves=self._saves, rewound=self._rewound
        )
        self._saves += 1
        setting = self._set(Location(step="save", saved_ranks=self._ranks), past)
        arguments = {
            "prefix": disk.spell(step.to),
            "save_path": save_path,
            "keep": step.keep or DEFAULT_KEEP,
        }
        if step.while_training:
            so_far = self._so_far()
            batch = {name: so_far.keys(name, (Train,)) for name in self._tables}
            name = self._call(job, "save_while_training", batch=batch, **arguments)[0]
        else:
            name = self._call(job, "next_checkpoint" if step.interrupt else "save", **arguments)[0]
        new = ExpectedCheckpoint(
            disk.unspell(name), PurePosixPath(step.to), before, past, list(self._restores)
        )
        new.steps = self._steps
        if self._is_numbered(new):
            new.ancestors, self._ancestors = self._ancestors, [*self._ancestors, new]
        if step.interrupt:
            self._journal.append(event := Interrupted(arguments))
            self._trace.strike = interrupt_save(job, event, step.interrupt)
            self._tracker.add(step, new, self._trace.strike)
        else:
            pruned = self._tracker.add(step, new, None)
            self._trace.pruned += len(pruned)
            self._trace.leaks += self._tracker.leaks(pruned, setting, self._saves)
            self._trace.saves.append(Saved(setting, before, self._snapshot(job)))
            if step.while_training and not self._capabilities.saves_a_snapshot:
                new.trained_on = self._trace.saves[-1].after
            if self._capabilities.storage and self._capabilities.storage.has_index:
                index = self._call(job, "read_index", checkpoint=name, save_path=save_path)[0]
                self._trace.indexes.append(len(index["listed"]))
                self._trace.index_errors += [
                    x.shown_by(moment=self._moment) for x in check_index(index, setting.at("index"))
                ]

    def _restore(self, step: Restore, job: Job) -> None:
        expected_checkpoints, disk = self._tracker.expected_checkpoints, self._tracker.disk
        live = bool(self._saves or self._restores)
        if step.slots == "before" and not live:
            self._call(job, "build_slots")
        named = expected_checkpoints.find(step.of) if step.of else None
        stored = named or expected_checkpoints.latest()
        saved = stored.state
        setting = Location(
            step="restore",
            saved_ranks=saved.ranks,
            restored_ranks=self._ranks,
            slots=step.slots,
            resaved=bool(stored.after_restores),
            leftovers=any(
                each.state.ranks != saved.ranks for each in expected_checkpoints.beside(stored)
            ),
        )
        asks = not named and expected_checkpoints.asks_system(stored)
        setting = self._set(setting, stored.past.model_copy(update={"live": live, "latest": asks}))
        self._rewound |= saved is not expected_checkpoints.saves[-1].state
        others = [each.state for each in expected_checkpoints.saves if each.state is not saved]
        is_listed = live or self._lists_first or self._capabilities.lists_before_restoring
        before = self._snapshot(job) if is_listed else None
        others += [before] if before and live else []
        if before and self._lists_first:
            self._trace.unrestored = Restored(setting, saved, before, [], [], [])
        self._restoring = stored
        self._due = [saved, *stored.or_else]
        self._journal.append(Listed(disk.sizes()))
        arguments = {"checkpoint": disk.spell(stored.name), "save_path": stored.past.save_path}
        call = self._note("restore", [arguments])
        call.may_refuse = stored.may_refuse or fits(self._capabilities.may_refuse, self._options)
        call.displaced = stored.displaced
        if asks:
            call.latest_in = disk.spell(stored.prefix.parent)
            arguments["checkpoint"] = job.call("latest", folder=call.latest_in)[0]
            if arguments["checkpoint"] is None:
                # This is no error that a job would see: it would start again from nothing.
                call.may_refuse &= not expected_checkpoints.has_fallback(stored)
                raise _NoLatest
        job.call("restore", **arguments)
        self._restoring = None
        inherits_from = [*stored.after_restores, *self._restores]
        actual = self._snapshot(job)
        if stored.trained_on:
            saved = closest_mixture(saved, stored.trained_on, actual)
        restored = Restored(setting, saved, actual, stored.or_else, inherits_from, others)
        restored.before = before
        restored.written = self._tracker.interrupted_files() if stored.past.interrupted else []
        restored.undamaged, restored.damaged = self._whole_restores or (), self._tracker.damaged
        # A job that has lost count may take any name. That loss is reported as it is.
        knows_count = self._is_numbered(stored) and saved.counters() == actual.counters()
        self._ancestors = [*stored.ancestors, stored] if knows_count else []
        self._steps = stored.steps
        self._restores = sorted({*inherits_from, len(self._trace.restores)})
        self._trace.restores.append(restored)
        self._look_up(restored, job)

    def _is_numbered(self, stored: ExpectedCheckpoint) -> bool:
        storage = self._capabilities.storage
        return bool(storage and stored.past.save_path in (*storage.numbered, *storage.prunes))

    def _check_planted(self, listed: Snapshot) -> None:
        setting = Location(step="plant", saved_ranks=self._ranks)
        while self._planted:
            name, rows = self._planted.popitem()
            dtype = self._tables[name].dtype
            self._trace.altered += check_planted(name, dtype, rows, listed, setting)

    def _look_up(self, restored: Restored, job: Job) -> None:
        self._now("lookup")
        for part, keys in restored.keys_to_look_up():
            answers = self._call(job, "lookup", table=part.name, keys=keys)
            dtype = restored.actual.parts[part].dtype
            restored.lookups[part] = self._moment, Contents.of_ranks(dtype, keys, answers)

    def _snapshot(self, job: Job) -> Snapshot:
        shards = [shard for each in self._call(job, "export") for shard in each]
        snapshot = Snapshot.gather(shards, self._moment)
        if self._setting is None:
            require_preconditions(snapshot, self._so_far(), self._capabilities)
        return snapshot

    def _so_far(self) -> Case:
        return self._case.model_copy(update={"steps": self._case.steps[: self._step_number]})

    def _set(self, setting: Location, past: CheckpointFacts) -> Location:
        history = {"past": past, "step_number": self._step_number}
        self._setting = setting.model_copy(update=history) if self._case.is_history else setting
        return self._setting

    def _now(self, step: str) -> None:
        if self._setting:
            self._setting = self._setting.at(step)

    def _record(self, failure: RankFailure | _NoLatest) -> None:
        if isinstance(failure, RankFailure):
            difference, is_error = blame(failure, self._setting), failure.raised
        else:
            assert self._setting
            problem = "the system finds no latest checkpoint"
            difference = Difference(kind="missing-state", setting=self._setting, problem=problem)
            is_error = True
        due = () if is_error else tuple(state.moments for state in self._due)
        difference = difference.shown_by(moment=self._moment, expected=due, is_failure=True)
        call = self._journal[-1]
        if is_error and self._restoring and isinstance(call, Called) and call.may_refuse:
            if isinstance(failure, RankFailure) and not failure.could_be_a_refusal:
                raise Undecided(
                    "the adapter itself raised an error, which is no refusal by the system. "
                    f"If it is meant as one, raise shardproof.adapter.Refusal.\n{failure.log}"
                )
            call.refused = True
            self._trace.refusals.append(Refused(difference, self._restoring.displaced))
        else:
            self._trace.failures.append(difference)


def _share(step: Train, table: str, rank: int, size: int) -> list[Key]:
    keys = step.keys.get(table, [])
    if step.feed == "split":
        return keys[rank::size]
    return keys if step.feed == "all" or rank == 0 else []
