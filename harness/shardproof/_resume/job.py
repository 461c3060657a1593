"""The user's job, once it has run straight through. Every other run is compared with that one."""

from dataclasses import dataclass
from pathlib import Path

from shardproof._files.contents import Checkpoint
from shardproof._resume.command import Command, CommandRun, Watcher
from shardproof._resume.findings import ResumeFindings
from shardproof._resume.states import States, differences
from shardproof._state.comparison import Comparison

_FIRST_HANG_LIMIT = 3600
_LEAST_HANG_LIMIT = 120
_REPEATS_OF_A_FAILURE = 2


@dataclass(frozen=True)
class ResumePlan:
    steps: int
    ranks: int
    resume_ranks: int
    runs: int | None
    budget: float | None
    hang_limit: float | None
    kills: int
    seed: int


@dataclass(frozen=True)
class Stop:
    """A folder from which the job can resume."""

    words: str
    folder: Path
    steps: int | None = None  # The total that its run was given, unless that was the full count.


class Concluded(Exception):
    """The results say why nothing more can be learnt."""


class ResumedJob:
    def __init__(
        self, plan: ResumePlan, command: Command, states: States, results: ResumeFindings
    ) -> None:
        self.plan = plan
        self.command = command
        self.states = states
        self.results = results
        command.hang_limit = plan.hang_limit or _FIRST_HANG_LIMIT
        self.straight, self.final = self.from_nothing("straight through", plan.steps)
        if states.has_left_out_an_iterator:
            results.notes.append("the state of a tf.data iterator, except through what it trains")
        command.hang_limit = plan.hang_limit or max(_LEAST_HANG_LIMIT, 10 * self.straight.seconds)

    def from_nothing(
        self, purpose: str, steps: int, watcher: Watcher = lambda _: False
    ) -> tuple[CommandRun, Checkpoint]:
        """Returns a run in an empty folder, and the whole checkpoint that it must leave."""
        results = self.results
        run = self.command.run(purpose, steps, self.plan.ranks, None, watcher)
        if run.failure:
            results.doubt(f"the command {run.failure}, with no checkpoint to resume", run)
            raise Concluded
        checkpoint = self.states.read(run.folder)
        if checkpoint.problems:
            title = f"the job's checkpoint is not whole: {'; '.join(checkpoint.problems[:3])}"
            remedy = "Save on every rank, and wait for all of them before the job exits."
            results.fail("damaged-checkpoint", title, remedy, run, problems=checkpoint.problems)
        elif checkpoint.skipped:
            results.doubt(f"{min(checkpoint.skipped)} cannot be read; --ignore leaves it out")
        elif checkpoint.is_empty:
            results.doubt("the command wrote no checkpoint into {dir}", run)
        else:
            return run, checkpoint
        raise Concluded

    def resume(self, stop: Stop, steps: int, ranks: int | None = None) -> CommandRun:
        purpose = f"resuming from {stop.words}, up to step {steps}"
        purpose += f", on {ranks} ranks" if ranks else ""
        run = self.run_from(stop.folder, purpose, steps, ranks or self.plan.ranks)
        if run.failure:
            title = f"the job cannot resume from {stop.words}"
            remedy = "Read the command's output. Check that every rank saves what it will load."
            self.results.fail("cannot-resume", title, remedy, run, restored_ranks=ranks)
            raise Concluded
        return run

    def run_from(self, folder: Path, purpose: str, steps: int, ranks: int) -> CommandRun:
        """Returns a run whose failure, if it exits with one, can be blamed on the folder.

        Some jobs crash now and then whatever they start from: Gloo can abort as Python exits. A
        race in the restore looks the same, so a failure that does not repeat is undecided.
        """
        run = self.command.run(purpose, steps, ranks, folder)
        for _ in range(_REPEATS_OF_A_FAILURE if run.status else 0):
            if not self.command.run("the same, since it failed", steps, ranks, folder).failure:
                self.results.doubt(
                    f"the command {run.failure}, but ran well from the same checkpoint later\n"
                    "Its output shows whether it failed in the restore, or for another reason.",
                    run,
                )
                raise Concluded
        return run

    def differences_at_the_end(self, run: CommandRun) -> tuple[list[Comparison], list[str]]:
        """Returns how its last checkpoint differs from the straight run's, and its problems."""
        state = self.states.read_new(run, self.straight.folder)
        return differences(self.final, state), state.problems
