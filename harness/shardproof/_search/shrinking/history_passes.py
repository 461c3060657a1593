"""These passes shrink a history: its events, its paths and its fault."""

import re
from collections.abc import Iterator
from itertools import combinations, pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

from shardproof._cases.case import Case
from shardproof._cases.restores import with_undamaged_restores
from shardproof._cases.steps import Damage, Move, Restore, Save, Start, Step, fault_of
from shardproof._cases.support import applicable_options
from shardproof._check.difference import Difference
from shardproof._core.capabilities import Capabilities
from shardproof._search.shrinking import edits
from shardproof._search.shrinking.edits import Edit


def to_the_step(case: Case, difference: Difference, _: Capabilities) -> Iterator[Edit]:
    """Drops, in one cut, all that cannot have led to the step that differed.

    That is what follows the step, each damage that a later one undid, and the jobs that left
    nothing. It nearly always keeps the failure, and is the largest cut, so it is tried first.
    """
    if not difference.setting.past or not (end := difference.setting.step_number):
        return
    steps = case.steps
    if damages := [at for at, step in enumerate(steps) if isinstance(step, Damage)]:
        # The step was counted with the restores that come before the first damage. If it is one of
        # those, the damage is needed only for the case to fit its suite.
        added = len(with_undamaged_restores(case).steps) - len(steps)
        end = max(end - added, damages[0] + 3)
        steps = [*steps[: damages[0]], *steps[max(at for at in damages if at < end) : end]]
    else:
        steps = steps[:end]
    actions = [step.do for step in steps]
    idle = {
        at
        for at in range(1, len(steps))
        if actions[at : at + 3] == ["start", "restore", "start"] and actions[at - 1] != "damage"
    }
    kept = (step for at, step in enumerate(steps) if not idle & {at, at - 1})
    yield edits.set_fields([], steps=[step.model_dump() for step in kept])


def one_damage(case: Case, *_: object) -> Iterator[Edit]:
    """Serves a failure that needs the restore of another damage's job, such as its rank count."""
    places = [at for at, step in enumerate(case.steps) if isinstance(step, Damage)]
    for start, end in pairwise([*places, len(case.steps)] if len(places) > 1 else []):
        yield edits.together(
            edits.drop_steps(end, len(case.steps)), edits.drop_steps(places[0], start)
        )


def fewer_faults(case: Case, *_: object) -> Iterator[Edit]:
    interrupted = [at for at, step in enumerate(case.steps) if step.do == "save" and fault_of(step)]
    is_last_event = not any(
        step.do == "save" for step in case.steps[max(interrupted, default=0) + 1 :]
    )
    for at in interrupted[:-1] if is_last_event else interrupted:
        yield edits.set_fields(["steps", at], interrupt=None)


def smaller_jobs(case: Case, *_: object) -> Iterator[Edit]:
    """A history has many jobs, so every later try gains if all of them are small."""
    if case.is_history:
        starts = [at for at, step in enumerate(case.steps) if isinstance(step, Start)]
        # Counts that differ may have to go on differing.
        order = sorted(set(case.rank_counts))
        for counts in [1] * len(starts), [1 + order.index(each) for each in case.rank_counts]:
            pairs = zip(starts, counts, strict=True)
            yield edits.together(*(edits.set_fields(["steps", at], ranks=n) for at, n in pairs))


def unmoved(case: Case, *_: object) -> Iterator[Edit]:
    """Each save goes straight to the folder in which it ends up."""
    if any(isinstance(step, Move) for step in case.steps):
        saves = (event.save for event in _saves_at_rest(case))
        steps = [
            next(saves) if x.do == "save" else x for x in case.steps if not isinstance(x, Move)
        ]
        yield edits.set_fields([], steps=[step.model_dump() for step in steps])


def retold(case: Case, difference: Difference, _: Capabilities) -> Iterator[Edit]:
    """Most bugs of history need one or two saves in one folder, however they came about."""
    past, last = difference.setting.past, case.steps[-1]
    if any(map(fault_of, case.steps)) or not past or past.live or not isinstance(last, Restore):
        return
    saves = _saves_at_rest(case)
    beside = [each for each in saves if each.save.folder == PurePosixPath(past.path).parent]
    for group in [*reversed(list(combinations(beside, 2))), *combinations(beside, 1)]:
        targets = [each.save for each in group if each.save.to == past.path]
        steps: list[Step] = []
        for before, each in pairwise([None, *group]):
            assert each
            if before is None:
                earlier = (step for one in saves[: saves.index(each)] for step in one.work)
                steps += [each.start, *(step for step in earlier if step.do != "remove")]
            elif before.start is not each.start:
                steps += [each.start, Restore()]
            steps += [*each.work, each.save]
        if targets and len(steps) + 2 < len(case.steps):
            steps += [
                Start(ranks=case.rank_counts[-1]),
                last.model_copy(update={"of": targets[-1].label}),
            ]
            yield edits.set_fields([], steps=[step.model_dump() for step in steps])


def as_round_trip(
    case: Case, difference: Difference, suite: str, capabilities: Capabilities
) -> Case | None:
    """Makes a case with a history's training and rank counts, with one plain save and restore."""
    setting = difference.setting
    if not setting.past or setting.is_damaged:
        return None
    work = [step for step in case.steps[: setting.step_number] if step.do in ("plant", "train")]
    restoring = Start(ranks=setting.restored_ranks or setting.saved_ranks)
    alike = (x for x in case.steps if isinstance(x, Restore) and x.loader == setting.loader)
    fields = {"slots": setting.slots or "before", "loader": setting.loader}
    restore = Restore.model_validate({**fields, "tables": next(alike, Restore()).tables})
    steps: list[Step] = [Start(ranks=setting.saved_ranks), *work, Save(), restoring, restore]
    options = dict(case.model.options)
    if "save_path" in options:
        options["save_path"] = setting.past.save_path
    model = case.model.model_copy(update={"options": applicable_options(options, capabilities)})
    return Case(system=case.system, suite=suite, age=case.age, model=model, steps=steps)


class _Event(NamedTuple):
    start: Start
    work: list[Step]  # Since the save before.
    save: Save


def _saves_at_rest(case: Case) -> list[_Event]:
    """Returns each save, as if it had gone straight to the folder in which it ends up."""
    events: list[_Event] = []
    work: list[Step] = []
    for step in case.steps:
        if isinstance(step, Start):
            start = step
        elif isinstance(step, Save):
            events.append(_Event(start, work, step))
            work = []
        elif isinstance(step, Move):
            for at, event in enumerate(events):
                if to := step.shift(PurePosixPath(event.save.to)):
                    events[at] = event._replace(save=event.save.model_copy(update={"to": str(to)}))
        elif not isinstance(step, Restore):
            work.append(step)
    return events


def earlier_point(case: Case, difference: Difference, _: Capabilities) -> Iterator[Edit]:
    """A smaller model has other points and files, so the fault is tied down first."""
    past = difference.setting.past
    for index, step in enumerate(case.steps):
        if isinstance(step, Damage) and past and past.damage == step.how:
            yield edits.set_fields(["steps", index], file=past.file, number=0)
        elif isinstance(step, Save) and step.interrupt:
            for point in (1, step.interrupt.point // 2):
                yield edits.set_fields(["steps", index, "interrupt"], point=point)


def fewer_events(case: Case, *_: object) -> Iterator[Edit]:
    """An event is a save or a restore, with the steps that lead up to it."""
    if not case.is_history:
        return
    ends = [at + 1 for at, step in enumerate(case.steps) if isinstance(step, Save | Restore)]
    size = len(ends) // 2
    while size > 2:
        for first in reversed(range(0, len(ends) - size, size)):
            yield edits.drop_steps(ends[first], ends[first + size])
        size //= 2
    for size in (2, 1):
        for start, end in reversed(list(zip(ends, ends[size:], strict=False))):
            yield edits.drop_steps(start, end)
    starts = [at for at, step in enumerate(case.steps) if step.do == "start"]
    for start, ranks in zip(starts[1:-1], case.rank_counts[1:], strict=False):
        # The later job becomes the first, and fills its tables as the first did.
        yield edits.together(
            edits.drop_steps(ends[0] - 1, start + 2), edits.set_fields(["steps", 0], ranks=ranks)
        )
    yield edits.drop_steps(ends[0] - 1, ends[0])


def plainer_paths(case: Case, _: Difference, capabilities: Capabilities) -> Iterator[Edit]:
    if not case.is_history:
        return
    paths = [step.to for step in case.steps if isinstance(step, Save | Move)]
    parts = list(dict.fromkeys(part for path in paths for part in PurePosixPath(path).parts))
    odd = [part for part in parts if not (part.isascii() and part.isalpha() and part.islower())]
    spare = [name for name in ("one", "two", "three", "four", "five", "six") if name not in parts]
    renamings = [edits.rename_in_paths(*pair) for pair in zip(odd, spare, strict=False)]
    as_written = edits.set_fields([], spelling=None)
    yield edits.together(as_written, *renamings)
    yield as_written
    yield from renamings
    for part in odd:  # One of its characters may be enough.
        marks = sorted(set(re.findall("[^a-z]", part)))
        yield from (edits.rename_in_paths(part, f"a{mark}b") for mark in marks if len(part) > 3)
    saves = [step for step in case.steps if isinstance(step, Save)]
    own = case.model.options.get("save_path")
    for path in dict.fromkeys(save.save_path or own for save in saves):
        one_path = edits.set_in_steps("save", save_path=None)
        yield edits.together(edits.choose("save_path", path, capabilities), one_path)
    if any(save.keep for save in saves):
        simplest = capabilities.options["save_path"].simplest
        keep_all = edits.set_in_steps("save", save_path=None, keep=None)
        yield edits.together(edits.choose("save_path", simplest, capabilities), keep_all)
        yield edits.set_in_steps("save", keep=None)
    yield edits.set_in_steps("save", to=saves[-1].to)


def plainer_faults(case: Case, *_: object) -> Iterator[Edit]:
    for index, step in enumerate(case.steps):
        if isinstance(step, Damage):
            yield edits.set_fields(["steps", index], number=0, other=0, at=0.5)
        elif isinstance(step, Save) and step.interrupt:
            place: list[str | int] = ["steps", index, "interrupt"]
            yield edits.set_fields(place, others=None)
            yield edits.set_fields(place, fault="kill")
