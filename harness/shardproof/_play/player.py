"""Plays a case's jobs one after another, and records what they held. It judges nothing."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from typing import NamedTuple

from shardproof._cases.case import Case
from shardproof._cases.steps import Damage, Move, Plant, Remove, Restore, Save, Step, Train
from shardproof._cases.support import options_of
from shardproof._core.capabilities import Capabilities
from shardproof._core.errors import Undecided
from shardproof._play.checkpoint_tracker import CheckpointTracker
from shardproof._play.history import (
    Began,
    Called,
    Detour,
    Ended,
    Failed,
    PlayHistory,
    Refused,
    Started,
)
from shardproof._play.playing import PlayedCase, PlayedJob, failure_at
from shardproof._play.restore_step import NoLatest, restore
from shardproof._play.row_steps import plant, remove, train
from shardproof._play.save_step import save
from shardproof._play.servers import CaseServers
from shardproof._processes.job import RankFailure
from shardproof._processes.launcher import Launcher

_Steps = list[tuple[int, Step]]  # Each with its number in the case.


class _Launch(NamedTuple):
    launcher: Launcher
    is_upgrade: bool
    plain: bool


class Player:
    def __init__(
        self,
        case: Case,
        capabilities: Capabilities,
        workdir: Path,
        history: PlayHistory,
        lists_first: bool = False,
    ) -> None:
        """With `lists_first`, a job's state is also recorded just before it restores."""
        history.add(Began(case))
        self._options = options_of(case, capabilities)
        self._workdir = workdir
        self._salts = count()
        self._servers = CaseServers(capabilities, self._options, workdir.parent, history)
        disk = self._servers.disk(workdir, case.spelling)
        self._tracker = CheckpointTracker(case, capabilities, disk, history)
        self._played = PlayedCase(case, capabilities, self._tracker, history, lists_first)

    def play(self, launchers: Sequence[Launcher], plain: bool) -> None:
        with closing(self._servers):
            self._play_jobs(launchers, plain)

    def _play_jobs(self, launchers: Sequence[Launcher], plain: bool) -> None:
        played, start = self._played, 1
        for number, (ranks, steps) in enumerate(played.case.jobs()):
            numbered = list(enumerate(steps, start + 1))
            start += 1 + len(steps)
            between = steps[-1] if steps and isinstance(steps[-1], Move | Damage) else None
            launch = _Launch(launchers[-1 if number else 0], bool(number and launchers[1:]), plain)
            if self._restores_a_removed_save(steps):
                played.history.add(Detour("superseded"))
                next(self._salts)  # So that a later job's salt does not depend on what was pruned.
            elif not self._play_or_fall_back(ranks, numbered, launch):
                break  # Later jobs need what this one was to leave.
            if isinstance(between, Move):
                self._tracker.move(between)
            elif between:
                if played.whole_restores is None and played.play.failures:
                    break  # What fails on whole files has nothing to say about damaged ones.
                played.whole_restores = played.whole_restores or range(len(played.play.restores))
                self._tracker.damage(between)

    def _restores_a_removed_save(self, steps: list[Step]) -> bool:
        """Tells whether the job would only restore a save that is pruned, or saved over whole."""
        steps = [step for step in steps if not isinstance(step, Move | Damage)]
        if len(steps) != 1 or not isinstance(steps[0], Restore) or not steps[0].of:
            return False
        return not self._tracker.expected_checkpoints.is_intact(steps[0].of)

    def _play_or_fall_back(self, ranks: int, steps: _Steps, launch: _Launch) -> bool:
        """Returns whether the job has made its saves.

        If a job that is to go on is refused its checkpoint, an operator tries the one before, and
        in the end starts from nothing. So does this.
        """
        played, expected = self._played, self._tracker.expected_checkpoints
        job = PlayedJob(played, ranks)
        while True:
            try:
                self._start_and_play(job, steps, launch)
                return True
            except (RankFailure, NoLatest) as failure:
                is_refusal = _record(failure, job)
            if not any(isinstance(step, Save) for _, step in steps):
                return True
            if not (is_refusal and job.restoring) or job.restores or job.saves:
                return False
            job = PlayedJob(played, ranks, fallback=expected.before(job.restoring))
            if job.fallback:
                played.history.add(Detour("fallback"))
            steps = steps if job.fallback else steps[1:]

    def _start_and_play(self, job: PlayedJob, steps: _Steps, launch: _Launch) -> None:
        processes = self._played.capabilities.processes(job.ranks, self._options)
        variables = self._servers.before_a_job()
        self._played.history.add(started := Started(processes, launch.is_upgrade))
        starting = launch.launcher.job(processes, self._workdir, launch.plain, variables=variables)
        with ExitStack() as afterwards, starting as job.job:
            afterwards.callback(self._played.history.arcs.update, job.job.arcs)
            try:
                self._tracker.list_interrupted_files()
                self._play_job(job, steps)
            finally:
                started.logs = job.job.logs()

    def _play_job(self, job: PlayedJob, steps: _Steps) -> None:
        played, salt, first = self._played, next(self._salts), steps[0][1]
        loader = played.loader_of(first) if isinstance(first, Restore) else None
        if not (loader and loader.is_standalone):
            job.call("build", model=played.model, salt=salt, ranks=job.ranks)
        if played.case.age and not salt:
            job.call("age", **played.case.age.model_dump())
        if salt and not isinstance(first, Restore):  # It starts from nothing, after a refusal.
            job.call("build_slots")
            played.trained_keys.clear()
            played.rewound = True
        for played.step_number, step in steps:
            job.due = []
            _take(step, job)
        if played.step_number == len(played.case.steps):
            played.history.add(Ended(played.play.restores[-1].actual if loader else job.snapshot()))
        job.begin("exit")
        if not job.job.is_killed:
            job.note("leave", [{}])  # The launcher makes this call.


def _take(step: Step, job: PlayedJob) -> None:
    match step:
        case Plant():
            plant(step, job)
        case Train():
            train(step, job)
        case Remove():
            remove(step, job)
        case Save():
            save(step, job)
        case Restore():
            restore(step, job)


def _record(failure: RankFailure | NoLatest, job: PlayedJob) -> bool:
    """Returns whether it is a refusal: an error from a call that was allowed to raise."""
    played, history = job.played, job.played.history
    if isinstance(failure, RankFailure):
        failed, is_error = failure_at(job.location, failure), failure.raised
    else:
        assert job.location
        failed, is_error = Failed("no-latest", job.location), True
    failed.moment, failed.due = (
        history.moment,
        () if is_error else tuple(x.moments for x in job.due),
    )
    call = history.events[-1]
    if is_error and isinstance(call, Called) and call.may_refuse:
        if isinstance(failure, RankFailure) and not failure.could_be_a_refusal:
            raise Undecided(
                "the adapter itself raised an error, which is no refusal by the system. "
                f"If it is meant as one, raise shardproof.adapter.Refusal.\n{failure.log}"
            )
        if job.restoring is None:
            history.add(Detour("ended", "a save refused a damaged folder"))
            return True
        call.refused = True
        history.add(Refused(failed, job.restoring.displaced, len(played.play.strikes)))
        return True
    if is_error and _lacks_state_after_a_fault(job):
        history.add(Detour("ended", "a restore after a fault left too little to go on with"))
    else:
        history.add(failed)
    return False


def _lacks_state_after_a_fault(job: PlayedJob) -> bool:
    """That restore is a finding already, and an error in training is only its consequence."""
    if not (job.restores and job.location and job.location.step == "train"):
        return False
    last = job.played.play.restores[job.restores[-1]]
    past = last.setting.past
    needed = {part for part in last.saved.parts if part.role in ("table", "weight")}
    return bool(past and (past.damage or past.interrupted) and needed - last.actual.parts.keys())
