"""Turns the comparisons of a job's resumed runs into findings, guarantees and notes."""

from collections.abc import Sequence
from typing import NamedTuple

from shardproof._core.words import first_few, joined_with_and, plural
from shardproof._resume.command import CommandRun
from shardproof._resume.findings import Problem
from shardproof._resume.job import ResumedJob
from shardproof._resume.watching.batches import BatchChange, batch_pairs
from shardproof._resume.watching.fates import SavedState
from shardproof._resume.watching.known_bugs import describe_known_bugs
from shardproof._resume.watching.losses import Loss, describe_losses, losses_of
from shardproof._resume.watching.pairing import Pair
from shardproof._resume.watching.picture import picture_of
from shardproof._resume.watching.resumption import Resumption
from shardproof._resume.watching.timeline import values_of
from shardproof._state.state import Part

_LATER = "the states of later steps"
_OF_BATCHES = {
    "repeat": ("repeats batches", "Save the place in the data, and go on from there."),
    "skip": ("skips batches", "Check how the place in the data is counted when it is saved."),
    "order": (
        "gets its data in another order",
        "Derive each epoch's order from a seed and the epoch, or save the sampler's state, as "
        "torchdata's StatefulDataLoader does.",
    ),
    "other": (
        "gets other batches",
        "Save the place in the data and any generator that draws or shuffles it, or derive both "
        "from the step.",
    ),
}


class Generation(NamedTuple):
    """One resumed run. Each but the first resumes from a save of the one before."""

    number: int
    run: CommandRun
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
        follows = change and divergence and divergence[0] <= change.step
        has_own_cause = any(x.expected.role == "random-state" for x in self.resumption.losses)
        return None if follows and not (has_own_cause or self.are_batches_repeatable) else change

    @property
    def lost(self) -> list[Pair]:
        resumption = self.resumption
        if self.number > 1 or not self.is_unexplained:
            return resumption.losses
        # No earlier load can have left such a model behind, so the job uses it.
        return [x for x in resumption.suspects if x.partner and x.holder.purpose == "model"]

    @property
    def is_unexplained(self) -> bool:
        """Tells whether training takes another course, though all that was seen came back."""
        resumption, change = self.resumption, self.resumption.batch_change
        if resumption.losses or resumption.has_stalled or not resumption.divergence:
            return False
        return not (change and change.step < resumption.divergence[0])

    @property
    def follows_its_total(self) -> bool:
        """Tells whether the rate differs, in runs that were given other totals of steps."""
        _, pairs = self.resumption.divergence or (0, [])
        is_other = any(
            each.expected.role == "hyperparameter" for each in [*pairs, *self.resumption.at_entry]
        )
        return self.resumption.expected.has_own_total and is_other


def report(job: ResumedJob, generations: Sequence[Generation], ranks: int | None = None) -> None:
    """Reports each loss once, with the first resume that shows it."""
    is_sound = [
        not _report_losses(job, generations, ranks),
        not _report_batches(job, generations),
        not _report_training(job, generations),
    ]
    for each in generations:
        job.results.comparisons.count("a resumed job's state with the state that it saved")
        _note_gaps(job, each)
    if all(is_sound) and generations and not ranks:
        _note_guarantees(job, generations)


def _report_losses(job: ResumedJob, generations: Sequence[Generation], ranks: int | None) -> bool:
    losses: dict[Part, Loss] = {}
    for each in (each for each in generations if each.lost):
        assert each.run.start
        entry = each.resumption.entry
        saved = SavedState(job, each.run.start, each.resumption.expected.entry, entry)
        for loss in losses_of(each.lost, saved, each.resumption, each.when):
            losses.setdefault(loss.part, loss)
        if any(loss.loaded_into for loss in losses.values()):
            break  # What such a job saves is the wrong model.
    if not losses:
        return False
    first = next(each for each in generations if each.lost)
    ordered = sorted(losses.values(), key=lambda each: each.harm)
    title, remedy = describe_losses(ordered)
    title += f" on {ranks} ranks" if ranks else first.when
    problems, picture = [each.problem for each in ordered], picture_of(first.resumption)
    cause = describe_known_bugs(ordered)
    job.results.fail("lost-state", title, remedy, first.run, problems, ranks, picture, cause)
    return True


def _report_batches(job: ResumedJob, generations: Sequence[Generation]) -> bool:
    for each in generations:
        if change := each.batch_change:
            words, remedy = _OF_BATCHES[change.how]
            differing = (x for x in each.resumption.at_entry if x.holder.purpose == "random")
            if (
                drawn := _names([x for x in differing if each.resumption.moves(x)])
            ) and change.how != "skip":
                remedy += f" If it draws them at random, restore {drawn} too."
            rank = f"on rank {change.rank}, " if len(each.resumption.entry) > 1 else ""
            problem: Problem = "diverged", Part("batch", change.how), rank + change.words
            title, picture = f"the resumed job {words}{each.when}", picture_of(each.resumption)
            job.results.fail("other-batches", title, remedy, each.run, [problem], None, picture)
            return True
    return False


def _report_training(job: ResumedJob, generations: Sequence[Generation]) -> bool:
    for each in generations:
        resumption = each.resumption
        if resumption.has_stalled:
            title = "the model that is saved no longer trains"
            remedy = "Make the optimizer after the model is loaded, or load into the same model."
        elif (
            each.is_unexplained and each.is_repeatable and not (each.lost or each.follows_its_total)
        ):
            title = "training takes another course, though all that was watched came back"
            remedy = _unseen_causes(resumption)
        else:
            continue
        step, pairs = resumption.divergence or (resumption.expected.step + 1, [])
        subjects = {Part(_plain_role(x), x.holder.name): x for x in reversed(pairs)}
        problems: list[Problem] = [
            ("diverged", part, f"from step {step} on, as in {x.expected.name}")
            for part, x in reversed(subjects.items())
        ]
        problems = problems or [("diverged", None, "the weights stay as they were loaded")]
        picture = picture_of(resumption)
        job.results.fail(
            "training-differs", title + each.when, remedy, each.run, problems, None, picture
        )
        return True
    return False


def _plain_role(pair: Pair) -> str:
    return {"table": "weight", "slot": "dense-slot"}.get(pair.expected.role, pair.expected.role)


def _unseen_causes(resumption: Resumption) -> str:
    if names := _names([x for x in resumption.suspects if not x.partner or resumption.moves(x)]):
        return f"These differ or are absent as it resumes, so save them: {names}."
    kinds = (x.kind for step in resumption.entry.values() for x in step.holders or ())
    causes = "a count of steps, a rate or other state in a plain variable of the script"
    if any(each.startswith(("tensorflow", "tf_keras", "keras")) for each in kinds):
        causes = f"the random state of TensorFlow's operations, as in dropout, or {causes}"
    return f"Two resumed runs agree with each other, so state that cannot be watched was lost. Look for {causes}."


def _note_gaps(job: ResumedJob, generation: Generation) -> None:
    resumption, note = generation.resumption, job.results.note
    lost = {each.place for each in generation.lost}
    suspects = [each for each in resumption.suspects if each.place not in lost]
    if absent := _names([x for x in suspects if not x.partner and resumption.moves(x)]):
        note(f"{absent}, which the resumed job did not have at its first step")
    used = _names([x for x in suspects if x.partner and resumption.moves(x)])
    if used and not (lost or generation.batch_change):
        note(f"{used}: it differs as the job resumes, but was not seen to change its training")
    if generation.is_unexplained and generation.follows_its_total:
        note(f"{_LATER}, since the schedule depends on the total of steps")
    elif generation.is_repeatable is False:
        note(f"{_LATER}, since the job is not repeatable: two runs from one save differ in them")
    elif not resumption.expected.has_later_states and resumption.expected.is_at_exit:
        note(
            f"{_LATER}, since a run that stops early is not the same as a longer one. To compare "
            "them, let the job save as it goes"
        )


def _note_guarantees(job: ResumedJob, generations: Sequence[Generation]) -> None:
    results, first = job.results, generations[0].resumption
    holders = [
        x for x in first.expected.entry[0].holders or () if x.values and x.purpose != "random"
    ]
    unseen = {
        x.holder.name
        for each in generations
        for x in each.resumption.suspects
        if x.holder.purpose != "random" or each.resumption.moves(x)
    }
    names = [f"`{each.name}`" for each in holders if each.name not in unseen]
    if unseen.isdisjoint(
        x.name for x in first.expected.entry[0].holders or () if x.purpose == "random"
    ):
        names.append("the generators that it draws from")
    ranks = f" on {len(first.entry)} ranks" if len(first.entry) > 1 else ""
    steps = joined_with_and([str(each.resumption.expected.step - 1) for each in generations])
    results.guarantees.append(
        f"resumed after step{'s' if generations[1:] else ''} {steps}, it has the state that it "
        f"had then{ranks}, in {first_few(names, 8)}"
    )
    batches = {
        step
        for each in generations
        for step, *_ in batch_pairs(each.resumption.expected.batches, each.resumption.resumed)
        if not each.resumption.batch_change or step < each.resumption.batch_change.step
    }
    if batches:
        results.guarantees.append(f"it gets the same batches in {plural(len(batches), 'step')}")
    else:
        results.note("the batches, since they were not seen in both runs")
    later = [
        max(x.resumption.pairs)
        for x in generations
        if x.resumption.pairs.keys() - {x.resumption.expected.step}
    ]
    if later and not any(each.resumption.divergence for each in generations):
        results.guarantees.append(f"it trains as if it never stopped, up to step {max(later) - 1}")
    results.note("the script's plain variables, except through what they change")


def _names(pairs: Sequence[Pair]) -> str:
    names = dict.fromkeys(
        x.holder.name if " " in x.holder.name else f"`{x.holder.name}`" for x in pairs
    )
    return first_few(list(names), 5)
