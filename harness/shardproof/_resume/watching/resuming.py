"""Makes one resumed run of a watched job."""

from dataclasses import dataclass
from functools import partial

from shardproof._resume.command import CommandRun, Stop
from shardproof._resume.job import ResumedJob
from shardproof._resume.watching.batches import BatchChange
from shardproof._resume.watching.conductor import Conductor, WatchSchedule
from shardproof._resume.watching.pairing import ValuePair, pairs_of
from shardproof._resume.watching.resumption import Expectation, Resumption
from shardproof._resume.watching.rounding import reason_to_round_otherwise


@dataclass
class Generation:
    """One resumed run. Each but the first resumes from a save of the one before."""

    number: int
    run: CommandRun
    conductor: Conductor
    resumption: Resumption
    # Whether another run from the same save took the same course. It is None if none was needed.
    is_repeatable: bool | None = None
    are_batches_repeatable: bool = False

    @property
    def when(self) -> str:
        return "" if self.number == 1 else f", in resume {self.number}"

    @property
    def batch_change(self) -> BatchChange | None:
        """A batch may derive from the model, and then it differs only because that does."""
        change, divergence = self.resumption.batch_change, self.resumption.divergence
        follows = change and divergence and divergence.step <= change.step
        has_own_cause = any(each.is_random for each in self.resumption.losses)
        return None if follows and not (has_own_cause or self.are_batches_repeatable) else change

    @property
    def lost(self) -> list[ValuePair]:
        if self.number > 1 or not self.is_unexplained:
            return self.resumption.losses
        # No earlier load can have left such a model behind, so the job uses it.
        return [x for x in self.resumption.suspects if x.partner and x.holder.purpose == "model"]

    @property
    def is_unexplained(self) -> bool:
        """Tells whether training takes another course, though all that was seen came back."""
        resumption, change = self.resumption, self.resumption.batch_change
        if resumption.losses or resumption.has_stalled or not resumption.divergence:
            return False
        return not (change and change.step < resumption.divergence.step) and not self.rounding

    @property
    def rounding(self) -> str | None:
        """Says why later states differ, if that is no loss."""
        resumption = self.resumption
        is_open = resumption.divergence and not resumption.losses
        return reason_to_round_otherwise(resumption) if is_open else None

    @property
    def follows_its_total(self) -> bool:
        """Tells whether the rate differs, in runs that were given other totals of steps."""
        divergence = self.resumption.divergence
        pairs = [*self.resumption.at_entry, *(divergence.pairs if divergence else ())]
        is_other = any(each.expected.role == "hyperparameter" for each in pairs)
        return self.resumption.expected.has_own_total and is_other

    @property
    def ignores_its_save(self) -> bool:
        """A job that opens its save and gets some of it back has only lost the rest."""
        resumption = self.resumption
        if not self.run.may_have_opened_its_save:
            return resumption.has_no_saved_weight
        pairs = pairs_of(resumption.entry, resumption.expected.fresh)
        has_another_model = any(x.holder.purpose == "model" and not x.partner for x in pairs)
        return resumption.is_fresh and not has_another_model


def schedule_for(expected: Expectation) -> WatchSchedule:
    """The run goes as far as there is something to compare it with."""
    last = max(expected.step + 1, expected.batches.last, expected.saver.last)
    looks = {expected.step + 1, *(expected.saver.looks if expected.has_later_states else ())}
    return WatchSchedule(expected.step, last, frozenset(looks))


def resume(
    job: ResumedJob,
    stop: Stop,
    expected: Expectation,
    schedule: WatchSchedule,
    total: int,
    number: int,
) -> Generation:
    run, conductor = job.resume(stop, total, partial(Conductor, job, schedule))
    conductor.finish(run)
    if expected.step not in conductor.timeline.looks:
        job.require_resumed(run, when=conductor.how_far)
        job.give_up(
            f"the job took no step when it resumed from {stop.words}\n"
            "If no step was left, let it save every few steps, or give it a count with {steps}.",
            run,
        )
    resumption = Resumption(expected, conductor.timeline, job.plan.ignores)
    return Generation(number, run, conductor, resumption)
