"""Finds the roles of a checkpoint's variables, from the structures in which frameworks save them.

A name that a user chose says nothing: `generator.fc.weight` is no random state. Only the fields
that a framework itself writes count, and only together. Whatever fits no such structure is a
"weight" if it is an array, and otherwise a "value".
"""

import re
from collections.abc import Iterator, Mapping, Set
from functools import cached_property
from itertools import chain

from shardproof._state.arrays import DenseArray

# The fields that identify the `state_dict` of one of PyTorch's classes, or NumPy's generator.
_STRUCTURES = {
    "scheduler": [("last_epoch", "_step_count"), ("last_epoch", "_last_lr")],
    "scaler": [("_growth_tracker", "growth_factor")],
    "random-state": [("bit_generator", "has_uint32"), ("bit_generator", "state.key")],
    # Lightning's `ModelCheckpoint` and `EarlyStopping`, whose best scores start at infinity.
    "other": [("best_model_path", "kth_value"), ("stopped_epoch", "best_score")],
}
_SLOT_OF_TENSORFLOW = "/.OPTIMIZER_SLOT/"  # It escapes a dot in any name that a user gives.
_TORCH_GENERATOR = ("uint8", (5056,))  # The state of PyTorch's generator on the CPU.
_TWISTERS = ("'MT19937'", "3")
_TWISTER_WORDS = 624
_IN_OPTIMIZER = re.compile(r"(|.*?[./])(state|param_groups)\.(.+)\.([^.]+)", re.S)
_LONGEST_NAME = 1000  # The structure of a longer one is not looked at, which bounds the work.


class Roles:
    """A checkpoint may have very many names, so it works out only those that are asked for."""

    def __init__(self, arrays: Mapping[str, DenseArray], values: Mapping[str, str]) -> None:
        self._arrays, self._values = arrays, values
        self._holders = dict(_holders(arrays, values))

    def of(self, name: str) -> str:
        array = self._arrays.get(name)
        if (match := _in_an_optimizer(name)) and match[1] in self._optimizers:
            is_counter = match[4] == "step"
            is_setting = match[2] == "param_groups"
            return "hyperparameter" if is_setting else "counter" if is_counter else "dense-slot"
        if array and _SLOT_OF_TENSORFLOW in name:
            return "dense-slot"
        if array and (array.dtype, array.shape) == _TORCH_GENERATOR:
            return "random-state"
        starts = level_starts(name) if self._holders and len(name) <= _LONGEST_NAME else []
        roles = (self._holders.get(name[:at]) for at in reversed(starts))
        return next(filter(None, roles), "weight" if array else "value")

    @cached_property
    def _optimizers(self) -> set[str]:
        """One has parameter groups, or as TorchRec's do, state under the names of weights."""
        matches = list(filter(None, map(_in_an_optimizer, chain(self._arrays, self._values))))
        found = {x[1] for x in matches if x[2] == "param_groups"}
        if others := [each for each in matches if each[1] not in found]:
            names = (name for name in self._arrays if len(name) <= _LONGEST_NAME)
            weights = {name[at:] for name in names for at in level_starts(name)}
            found |= {each[1] for each in others if each[3] in weights}
        return found


def is_below_one_of(weights: Set[str], name: str) -> bool:
    """Tells whether the name is that of something which was saved under a weight's name."""
    owner = name.rpartition(".")[0][-_LONGEST_NAME:]
    return any(owner[at:] in weights for at in level_starts(owner))


def _holders(
    arrays: Mapping[str, DenseArray], values: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """Yields the starts of names below which everything has one role, each with that role."""
    marks = tuple(one for structures in _STRUCTURES.values() for one, _ in structures)
    marked = [name for name in chain(arrays, values) if name.endswith(marks)]
    marked += [name for name, text in values.items() if text in _TWISTERS and name.endswith("0")]
    for name in (each for each in marked if len(each) <= _LONGEST_NAME):
        start = name[: level_starts(name)[-1]]
        for role, structures in _STRUCTURES.items():
            others = (start + other for one, other in structures if name == start + one)
            if any(other in arrays or other in values for other in others):
                yield start, role
        # NumPy's and Python's global generators are tuples, with the twister's words second.
        if name == f"{start}0" and values.get(name) in _TWISTERS:
            array, text = arrays.get(f"{start}1"), values.get(f"{start}1", "")
            if (array and array.shape == (_TWISTER_WORDS,)) or text.count(",") == _TWISTER_WORDS:
                yield start, "random-state"


def _in_an_optimizer(name: str) -> re.Match[str] | None:
    is_likely = ("state." in name or "param_groups." in name) and len(name) <= _LONGEST_NAME
    return _IN_OPTIMIZER.fullmatch(name) if is_likely else None


def level_starts(name: str) -> list[int]:
    """Returns the places at which the levels of a name begin."""
    return [0, *(match.end() for match in re.finditer(r"[./]", name))]
