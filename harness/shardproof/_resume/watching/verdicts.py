"""Turns the comparisons of a job's resumed runs into findings, guarantees and notes."""

from collections.abc import Iterable, Sequence

from shardproof._core.words import first_few, joined_with_and, plural
from shardproof._resume.findings import Problem
from shardproof._resume.job import ResumedJob
from shardproof._resume.watching.batches import batch_pairs
from shardproof._resume.watching.fates import SavedState
from shardproof._resume.watching.known_bugs import (
    bugs_behind_batches,
    bugs_behind_losses,
    bugs_behind_unseen_state,
)
from shardproof._resume.watching.losses import Loss, describe_losses, losses_of, name_in_words
from shardproof._resume.watching.pairing import ValuePair
from shardproof._resume.watching.picture import picture_of
from shardproof._resume.watching.resuming import Generation
from shardproof._resume.watching.resumption import Resumption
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
        "Save the place in the data and whatever shuffles it, or derive both from the step.",
    ),
}


def report(job: ResumedJob, generations: Sequence[Generation], ranks: int | None = None) -> bool:
    """Reports each loss once, with the first resume that shows it. Returns whether all held."""
    faults = [
        _report_losses(job, generations, ranks),
        _report_batches(job, generations),
        _report_training(job, generations),
    ]
    for each in generations:
        job.results.comparisons.count("a resumed job's state with the state that it saved")
        _note_gaps(job, each)
    if generations and (variables := _differing_variables(generations[0].resumption)):
        job.results.note(f"plain variables, which may differ for good reasons: {variables}")
    return not any(faults)


def note_guarantees(job: ResumedJob, generations: Sequence[Generation]) -> None:
    results, resumptions = job.results, [each.resumption for each in generations]
    unseen = {x.holder.name for each in resumptions for x in each.suspects if each.moves(x)}
    unseen |= {x.holder.name for each in resumptions for x in each.suspects if not x.is_random}
    holders = resumptions[0].expected.entry[0].holders or []
    compared = [x for x in holders if x.values and x.purpose not in ("random", "variables")]
    names = [f"`{each.name}`" for each in compared if each.name not in unseen]
    if unseen.isdisjoint(each.name for each in holders if each.purpose == "random"):
        names.append("any random generator that it uses")
    ranks = f" on {size} ranks" if (size := len(resumptions[0].entry)) > 1 else ""
    steps = [f"step {each.expected.step - 1}" for each in resumptions]
    results.guarantees.append(
        f"resumed after {joined_with_and(steps)}, it has the same state as at the save{ranks}, in "
        f"{first_few(names, 8)}"
    )
    if count := len({step for each in resumptions for step in _steps_with_equal_batches(each)}):
        results.guarantees.append(f"it gets the same batches in {plural(count, 'step')}")
    else:
        results.note("the batches, since they were not seen in both runs")
    later = [step for each in resumptions for step in each.pairs if step > each.expected.step]
    if later and not any(each.divergence for each in resumptions):
        results.guarantees.append(f"it trains as if it never stopped, up to step {max(later) - 1}")


def _report_losses(job: ResumedJob, generations: Sequence[Generation], ranks: int | None) -> bool:
    losing = [each for each in generations if each.lost]
    losses: dict[Part, Loss] = {}
    for each in losing:
        assert each.run.start
        saved = SavedState(job, each.run.start, each.resumption)
        for loss in losses_of(each.lost, saved, each.resumption, each.when):
            losses.setdefault(loss.part, loss)
        if any(loss.loaded_into for loss in losses.values()):
            break  # What such a job saves is the wrong model.
    if not losing:
        return False
    if not (ranks or losing[0].run.failure):
        job.note_damage(losing[0].run)
    ordered = sorted(losses.values(), key=lambda each: each.harm)
    title, remedy = describe_losses(ordered)
    job.results.fail(
        "lost-state",
        title + (f" on {ranks} ranks" if ranks else losing[0].when),
        remedy,
        losing[0].run,
        [each.problem for each in ordered],
        ranks,
        picture_of(losing[0].resumption),
        bugs_behind_losses(ordered),
    )
    return True


def _report_batches(job: ResumedJob, generations: Sequence[Generation]) -> bool:
    generation = next((each for each in generations if each.batch_change), None)
    if not (generation and (change := generation.batch_change)):
        return False
    resumption, (words, remedy) = generation.resumption, _OF_BATCHES[change.how]
    drawn = _names(x for x in resumption.at_entry if x.is_random and resumption.moves(x))
    if drawn and change.how != "skip":
        remedy += f" If it draws them at random, restore {drawn} too."
    rank = f"on rank {change.rank}, " if len(resumption.entry) > 1 else ""
    job.results.fail(
        "other-batches",
        f"the resumed job {words}{generation.when}",
        remedy,
        generation.run,
        [("diverged", Part("batch", change.how), rank + change.words)],
        picture=picture_of(resumption),
        cause=bugs_behind_batches(change, resumption),
    )
    return True


def _report_training(job: ResumedJob, generations: Sequence[Generation]) -> bool:
    for each in generations:
        resumption, cause = each.resumption, None
        has_lost_the_unseen = each.is_repeatable and not (each.lost or each.follows_its_total)
        if resumption.has_stalled:
            title = "the model that is saved no longer trains"
            remedy = "Make the optimizer after the model is loaded, or load into the same model."
        elif each.is_unexplained and has_lost_the_unseen:
            title = "training takes another course, though all that was watched came back"
            remedy, cause = _unseen_causes(resumption), bugs_behind_unseen_state(resumption)
        else:
            continue
        assert resumption.divergence
        step, pairs = resumption.divergence
        problems: dict[Part, Problem] = {}
        for pair in pairs:
            role = {"table": "weight", "slot": "dense-slot"}.get(pair.expected.role)
            part = Part(role or pair.expected.role, pair.holder.name)
            words = f"from step {step} on, as in {pair.expected.name}"
            problems.setdefault(part, ("diverged", part, words))
        job.results.fail(
            "training-differs",
            title + each.when,
            remedy,
            each.run,
            list(problems.values()),
            picture=picture_of(resumption),
            cause=cause,
        )
        return True
    return False


def _unseen_causes(resumption: Resumption) -> str:
    start = "Two resumed runs agree with each other, so something else was lost."
    if names := _names(x for x in resumption.suspects if resumption.moves(x)):
        return f"{start} These differ or are absent as the job resumes: {names}."
    if variables := _differing_variables(resumption):
        return f"{start} These variables differ as the job resumes: {variables}."
    return f"{start} Look for a count, a rate or a generator that no checkpoint has."


def _note_gaps(job: ResumedJob, generation: Generation) -> None:
    resumption, note = generation.resumption, job.results.note
    lost = {each.place for each in generation.lost}
    suspects = [x for x in resumption.suspects if x.place not in lost and resumption.moves(x)]
    if absent := _names(each for each in suspects if not each.partner):
        note(f"{absent}, which the resumed job did not have at its first step")
    differing = _names(each for each in suspects if each.partner)
    if differing and not (lost or generation.batch_change or generation.is_repeatable):
        note(f"{differing}: it differs as the job resumes, but was not seen to change its training")
    if generation.is_unexplained and generation.follows_its_total:
        note(f"{_LATER}, since the schedule depends on the total of steps")
    elif generation.rounding:
        note(f"{_LATER}, which differ in their last bits, since {generation.rounding}")
    elif generation.is_repeatable is False:
        note(f"{_LATER}, since the job is not repeatable: two runs from one save differ in them")
    elif resumption.expected.is_at_exit and not resumption.losses:
        note(f"{_LATER}, since the job saves only at its end, and no longer run is the same")


def _differing_variables(resumption: Resumption) -> str:
    """Whole numbers come first, since a float is often a duration."""
    own = [x for x in resumption.at_entry if x.holder.purpose == "variables" and x.found]
    own = [each for each in own if not each.rank and resumption.moves(each)]
    words = [
        f"`{x.expected.name}` was {x.expected.shown} and is {x.found and x.found.shown}"
        for x in sorted(own, key=lambda x: "." in x.expected.shown)
    ]
    return first_few(words, 4)


def _steps_with_equal_batches(resumption: Resumption) -> list[int]:
    change = resumption.batch_change
    pairs = batch_pairs(resumption.expected.batches, resumption.resumed)
    return [step for step, *_ in pairs if not change or step < change.step]


def _names(pairs: Iterable[ValuePair]) -> str:
    return first_few(list(dict.fromkeys(name_in_words(each.holder) for each in pairs)), 5)
