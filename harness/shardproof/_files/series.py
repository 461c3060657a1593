"""Tells a series of saves, such as step-9 and step-10, from the parts of one checkpoint.

To take a part for an older save would hide it from a comparison. So names alone only suggest a
series, and the layout or the contents of its last two members must show that it is one.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import pairwise

from shardproof._core.errors import Malformed
from shardproof._files.contents import Checkpoint
from shardproof._files.files import in_number_order
from shardproof._files.formats import marks
from shardproof._files.stores import StorePath
from shardproof._state.arrays import Damaged
from shardproof._state.dtypes import as_numbers

_TIME = re.compile(r"(?i)((?:steps?|epoch|iter|iteration|update)[-_=. ]?)(\d{1,30})")
# Such a number may count saves, or ranks, or objects. Any other, as in rank0.pt, is that of a part.
_COUNT = re.compile(r"(?i)(^(?=\d+(?:\.\D.*)?$)|(?<!custom_)(?:checkpoint|ckpt)[-_=. ]?)(\d{1,30})")
# A name such as epoch=3-loss=0.52.ckpt holds a score too.
_SCORE = re.compile(r"(?<=[-_=])\d+\.\d+")
_RECORDED_STEP = re.compile(r"(?i)(.*[./@_])?(steps?|epoch|iter|iter_num|iteration|save_counter)")
_OF_A_WHOLE_SAVE = re.compile(
    r"trainer_state\.json|random_states_0\.pkl|saved_model\.pb|mp_rank_00.*"
)

Read = Callable[[StorePath], Checkpoint | None]


def without_steps(name: str) -> str:
    pattern = _pattern_for(name)
    return pattern.sub(r"\1N", _SCORE.sub("N", name)) if pattern.search(name) else name


def grouped(
    entries: Iterable[StorePath], label_of: Callable[[str], str] = without_steps
) -> dict[str, list[StorePath]]:
    """Returns those whose names differ only in a step, in the order of their numbers."""
    groups: defaultdict[str, list[StorePath]] = defaultdict(list)
    for entry in sorted(entries, key=lambda x: (_steps_in(x.name), in_number_order(x.name))):
        groups[label_of(entry.name)].append(entry)
    return groups


def is_series(members: list[StorePath], read: Read) -> bool:
    if len(members) == 1 or any(map(_is_a_whole_save, members[-2:])):
        return True
    steps = [
        _steps_in(x.name) or [int(n) for n in re.findall(r"\d{1,30}$", x.name)] for x in members
    ]
    if any(x == y for x, y in pairwise(steps)):  # They differ only in what looked like a score.
        return False
    is_of_a_trainer = members[0].is_dir() and re.fullmatch(r"checkpoint-[1-9]\d*", members[0].name)
    counts_time = bool(_TIME.search(members[-1].name) or is_of_a_trainer)
    # The numbers of ranks and of objects have no gaps, unless a file is lost.
    has_gaps = all(x and y and y[-1] > x[-1] + 1 for x, y in pairwise(steps))
    try:
        one, other = (read(each) or Checkpoint("") for each in members[-2:])
        recorded = [_recorded_steps(each) for each in (one, other)]
    except (Damaged, Malformed):
        return counts_time
    pairs = [(recorded[0][name], recorded[1][name]) for name in recorded[0].keys() & recorded[1]]
    named = list(zip(steps[-2], steps[-1], strict=False))
    # A job may count the step that it has finished, or the one that comes next.
    if any(a != b and a - x == b - y and abs(a - x) <= 1 for a, b in pairs for x, y in named):
        return True
    if counts_time:
        shapes = [{(x.dtype, x.shape) for x in each.weights.values()} for each in (one, other)]
        return not all(shapes) or bool(shapes[0] & shapes[1])
    is_one_step = bool(pairs) and all(a == b for a, b in pairs)
    is_alike = one.has_arrays and (not other.has_arrays or _outline(one) == _outline(other))
    return has_gaps and is_alike and not is_one_step


def _pattern_for(name: str) -> re.Pattern[str]:
    """In ckpt_1_step_100, the first number is that of a part."""
    return _TIME if _TIME.search(name) else _COUNT


def _steps_in(name: str) -> list[int]:
    return [int(number) for _, number in _pattern_for(name).findall(name)]


def _is_a_whole_save(entry: StorePath) -> bool:
    if not entry.is_dir():
        return False
    inside = list(entry.iterdir())
    is_orbax = any(each.is_dir() and marks.is_orbax(each) for each in [entry, *inside])
    has_a_mark = any(_OF_A_WHOLE_SAVE.fullmatch(each.name) for each in inside)
    return has_a_mark or is_orbax or marks.is_deepspeed(entry)


def _outline(checkpoint: Checkpoint) -> object:
    weights = {name: (x.dtype, x.shape) for name, x in checkpoint.weights.items()}
    return weights, {table.part for table in checkpoint.tables}


def _recorded_steps(checkpoint: Checkpoint) -> dict[str, float]:
    found = {x: checkpoint.value(x) for x in checkpoint.values if _RECORDED_STEP.fullmatch(x)}
    for name, array in checkpoint.weights.items():
        if array.shape in ((), (1,)) and _RECORDED_STEP.fullmatch(name):
            number = as_numbers(array.read(next(array.boxes())), array.dtype)
            found[name] = None if number is None else number.item()
    return {name: each for name, each in found.items() if type(each) in (int, float)}
