"""Refuses orders of steps in which a correct system would differ, or nothing is tested."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePosixPath

from shardproof._cases.steps import (
    Damage,
    Fill,
    Move,
    Remove,
    Restore,
    Save,
    Start,
    Step,
    Train,
    fault_of,
)


def check_order(steps: Sequence[Step], is_history: bool) -> None:
    if not isinstance(steps[0], Start):
        raise ValueError('the first step must be "start"')
    if not any(isinstance(step, Save) for step in steps):
        raise ValueError("no step saves")
    if any(isinstance(step, Fill) for step in steps):
        actions = [step.do for step in steps[:-1]]
        if actions != ["start", "fill", "save", "start"] or steps[-1] != Restore():
            raise ValueError('a case with "fill" is start, fill, save, start and restore')
    _check_loaders(steps)
    if is_history:
        _check_restores(steps)
        _check_moves(steps)
        _check_faults(steps)
        if any(isinstance(step, Save) and step.while_training for step in steps):
            raise ValueError('"while_training" needs jobs that each restore the save before')
    has_slots = False
    for step in steps:
        builds = isinstance(step, Train | Fill) or (
            isinstance(step, Restore) and step.slots == "before"
        )
        has_slots = builds or (has_slots and not isinstance(step, Start))
        if isinstance(step, Save) and not has_slots:
            raise ValueError('a job must train, or restore with slots "before", to be able to save')


def is_a_line(steps: Sequence[Step]) -> bool:
    """Says whether each job ends with a plain save, which the next job starts by restoring."""
    for number, (before, step) in enumerate(pairwise([*steps, None])):
        if (
            isinstance(step, Restore) != (isinstance(before, Start) and number > 0)
            or (isinstance(step, Start) and not isinstance(before, Save))
            or isinstance(step, Remove | Move | Damage)
            or (isinstance(step, Restore) and step.of)
            or (
                isinstance(step, Save)
                and step != Save(to=step.to, while_training=step.while_training)
            )
        ):
            return False
    return True


def _check_restores(steps: Sequence[Step]) -> None:
    labels: set[str | None] = set()
    for number, (step, after) in enumerate(pairwise([*steps, None])):
        if isinstance(step, Start) and number and not isinstance(after, Restore):
            raise ValueError('"restore" must come straight after each "start" but the first')
        if isinstance(step, Save):
            if step.label and step.label in labels:
                raise ValueError(f"two saves have the label {step.label!r}")
            labels |= {step.label, None}
        if isinstance(step, Restore) and step.of not in labels:
            which = f" with the label {step.of!r}" if step.of else ""
            raise ValueError(f"step {number + 1} restores, but no save{which} comes before it")
        if isinstance(step, Restore) and step.slots == "after" and not _is_alone(steps, number):
            raise ValueError(
                'in a history, slots must be built "before" a restore, unless its job does no more'
            )


def _check_loaders(steps: Sequence[Step]) -> None:
    for number, step in enumerate(steps):
        if isinstance(step, Restore) and step.loader and not _is_alone(steps, number):
            raise ValueError('a restore with a "loader" must be all that its job does')


def _is_alone(steps: Sequence[Step], number: int) -> bool:
    """Says whether the step is the only one of its job."""
    is_last = all(isinstance(x, Start | Move | Damage) for x in steps[number + 1 : number + 2])
    return isinstance(steps[number - 1], Start) and is_last


def _check_moves(steps: Sequence[Step]) -> None:
    used: set[PurePosixPath] = set()
    full: set[PurePosixPath] = set()
    for step, after in pairwise([*steps, None]):
        if isinstance(step, Save):
            used.add(PurePosixPath(step.to))
            full.add(step.folder)
        elif isinstance(step, Move):
            source, to = PurePosixPath(step.folder), PurePosixPath(step.to)
            shifted = set(filter(None, map(step.shift, full)))
            if not isinstance(after, Start):
                raise ValueError(f'"{step.do}" happens between jobs, so "start" must follow it')
            if not shifted or not source.parts:
                raise ValueError(f"{step.folder!r} is not a folder that holds a save")
            if any(to.is_relative_to(each) or each.is_relative_to(to) for each in {*used, source}):
                raise ValueError(f"{step.to!r} must be a new folder, outside those in use")
            used.add(to)
            full = shifted | {each for each in full if step.do == "copy" or not step.shift(each)}


def _check_faults(steps: Sequence[Step]) -> None:
    for number, step in enumerate(steps):
        if not fault_of(step):
            continue
        fault = "damage" if isinstance(step, Damage) else "interruption"
        if [each.do for each in steps[number + 1 : number + 3]] != ["start", "restore"]:
            raise ValueError(f"the {fault} must be followed by a fresh job that restores")
        if isinstance(step, Damage):
            _check_damage(step, steps[:number])
        ranks = [each.ranks for each in steps[:number] if isinstance(each, Start)][-1]
        if isinstance(step, Save) and step.interrupt and step.interrupt.rank >= ranks:
            raise ValueError(f"a job of {ranks} has no rank {step.interrupt.rank} to interrupt")


def _check_damage(step: Damage, earlier: Sequence[Step]) -> None:
    needed = 1 + (step.how == "substitute")
    saves = [each for each in earlier if isinstance(each, Save)]
    if len(saves) < needed:
        raise ValueError('"damage" needs a save before it, and "substitute" needs two')
    if any(each.interrupt for each in saves[-needed:]):
        raise ValueError('"damage" needs a save that was not interrupted')
    # Each damage undoes the one before, so one save serves for many.
    first = next((at for at, each in enumerate(earlier) if isinstance(each, Damage)), len(earlier))
    if not all(isinstance(each, Damage | Start | Restore) for each in earlier[first:]):
        raise ValueError('between one "damage" and the next, jobs may only restore')
