"""Plays a case's jobs one after another, and records what they held. It judges nothing."""

from collections.abc import Sequence
from pathlib import Path

from shardproof._cases.case import Case
from shardproof._cases.steps import Damage, Move, Plant, Remove, Restore, Save, Step, Train
from shardproof._cases.support import options_of
from shardproof._core.capabilities import Capabilities
from shardproof._core.errors import Undecided
from shardproof._jobs.job import RankFailure
from shardproof._jobs.launcher import Launcher
from shardproof._repro.journal import Began, Called, Journal, Started
from shardproof._runner.blame import blame
from shardproof._runner.checkpoint_tracker import CheckpointTracker
from shardproof._runner.playing import PlayedCase, PlayedJob
from shardproof._runner.restore_step import NoLatest, restore
from shardproof._runner.row_steps import plant, remove, train
from shardproof._runner.save_step import save
from shardproof._runner.trace import Refused, Trace
from shardproof._state.difference import Difference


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
        journal.append(Began(case.spelling))
        self._options = options_of(case, capabilities)
        self._workdir = workdir
        self._tracker = CheckpointTracker(case, capabilities, workdir, journal)
        self._played = PlayedCase(case, capabilities, self._tracker, journal, lists_first)

    def play(self, launchers: Sequence[Launcher], plain: bool) -> Trace:
        played, trace, start = self._played, self._played.trace, 1
        for salt, (ranks, steps) in enumerate(played.case.jobs()):
            numbered = list(enumerate(steps, start + 1))
            start += 1 + len(steps)
            between = steps[-1] if steps and isinstance(steps[-1], Move | Damage) else None
            if self._restores_a_removed_save(steps):
                trace.superseded += 1
            else:
                job = PlayedJob(played, ranks)
                try:
                    self._start_and_play(job, salt, numbered, launchers, plain)
                except (RankFailure, NoLatest) as failure:
                    _record(failure, job)
                    if any(isinstance(step, Save) for step in steps):
                        break  # Later jobs need what this one was to leave.
            if isinstance(between, Move):
                self._tracker.move(between)
            elif between:
                if played.whole_restores is None and trace.failures:
                    break  # What fails on whole files has nothing to say about damaged ones.
                played.whole_restores = played.whole_restores or range(len(trace.restores))
                self._tracker.damage(between)
        if trace.failures:
            trace.final = None
        return trace

    def _restores_a_removed_save(self, steps: list[Step]) -> bool:
        """Whether the job would only restore a save that has been pruned, or saved over whole."""
        if len(steps) != 1 or not isinstance(steps[0], Restore) or not steps[0].of:
            return False
        return not self._tracker.expected_checkpoints.is_intact(steps[0].of)

    def _start_and_play(
        self,
        job: PlayedJob,
        salt: int,
        steps: list[tuple[int, Step]],
        launchers: Sequence[Launcher],
        plain: bool,
    ) -> None:
        launcher = launchers[-1 if salt else 0]
        processes = self._played.capabilities.processes(job.ranks, self._options)
        self._played.journal.append(started := Started(processes, launcher is not launchers[0]))
        with launcher.job(processes, self._workdir, plain) as job.job:
            try:
                self._play_job(job, salt, steps)
            finally:
                started.logs = job.job.logs()

    def _play_job(self, job: PlayedJob, salt: int, steps: list[tuple[int, Step]]) -> None:
        played = self._played
        model = played.case.model.model_dump() | {"options": self._options}
        job.call("build", model=model, salt=salt, ranks=job.ranks)
        for played.step_number, step in steps:
            job.due = []
            _take(step, job)
        if played.step_number == len(played.case.steps):
            played.trace.final = job.snapshot()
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


def _record(failure: RankFailure | NoLatest, job: PlayedJob) -> None:
    """As a refusal if the restore was allowed to raise, and otherwise as a failure."""
    played = job.played
    if isinstance(failure, RankFailure):
        difference, is_error = blame(failure, job.location), failure.raised
    else:
        assert job.location
        problem = "the system finds no latest checkpoint"
        difference = Difference(kind="missing-state", setting=job.location, problem=problem)
        is_error = True
    due = () if is_error else tuple(state.moments for state in job.due)
    difference = difference.shown_by(moment=played.moment, expected=due, is_failure=True)
    call = played.journal[-1]
    if is_error and job.restoring and isinstance(call, Called) and call.may_refuse:
        if isinstance(failure, RankFailure) and not failure.could_be_a_refusal:
            raise Undecided(
                "the adapter itself raised an error, which is no refusal by the system. "
                f"If it is meant as one, raise shardproof.adapter.Refusal.\n{failure.log}"
            )
        call.refused = True
        played.trace.refusals.append(Refused(difference, job.restoring.displaced))
    else:
        played.trace.failures.append(difference)
