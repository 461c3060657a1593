"""Finds the roles of a checkpoint's variables, from the structures in which frameworks save them.

A name that a user chose says nothing: `generator.fc.weight` is no random state. Only the fields
that a framework itself writes count, and only together. Whatever fits no such structure is a
"weight" if it is an array, and otherwise a "value".
"""

import re
from collections.abc import Iterator, Mapping, Set

from shardproof._state.arrays import DenseArray

# The fields that identify the `state_dict` of one of PyTorch's classes, or NumPy's generator.
_STRUCTURES = {
    "scheduler": [("last_epoch", "_step_count"), ("last_epoch", "_last_lr")],
    "scaler": [("_growth_tracker", "growth_factor")],
    "random-state": [("bit_generator", "has_uint32"), ("bit_generator", "state.key")],
}
_SLOT_OF_TENSORFLOW = "/.OPTIMIZER_SLOT/"  # It escapes a dot in any name that a user gives.
_TORCH_GENERATOR = ("uint8", (5056,))  # The state of PyTorch's generator on the CPU.
_TWISTER_WORDS = 624
_IN_OPTIMIZER = re.compile(r"(|.*?[./])(state|param_groups)\.(.+)\.([^.]+)", re.S)
_LONGEST_NAME = 1000  # The structure of a longer one is not looked at, which bounds the work.


def roles_of(arrays: Mapping[str, DenseArray], values: Mapping[str, str]) -> dict[str, str]:
    roles = dict.fromkeys(arrays, "weight") | dict.fromkeys(values, "value")
    names = [name for name in roles if len(name) <= _LONGEST_NAME]
    holders = dict(_holders(names, arrays, values))
    for name in names if holders else ():
        inner_first = (name[:at] for at in reversed(level_starts(name)))
        roles[name] = next((holders[x] for x in inner_first if x in holders), roles[name])
    for name, array in arrays.items():
        if _SLOT_OF_TENSORFLOW in name:
            roles[name] = "dense-slot"
        elif (array.dtype, array.shape) == _TORCH_GENERATOR:
            roles[name] = "random-state"
    return roles | dict(_of_torch_optimizers(names, arrays))


def is_below_one_of(weights: Set[str], name: str) -> bool:
    """Tells whether the name is that of something which was saved under a weight's name."""
    owner = name.rpartition(".")[0][-_LONGEST_NAME:]
    return any(owner[at:] in weights for at in level_starts(owner))


def _holders(
    names: list[str], arrays: Mapping[str, DenseArray], values: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """Yields the starts of names below which everything has one role, each with that role."""
    known = set(names)
    for name in names:
        start = name[: level_starts(name)[-1]]
        for role, structures in _STRUCTURES.items():
            if any(name == start + one and start + other in known for one, other in structures):
                yield start, role
        # NumPy's and Python's global generators are tuples, with the twister's words second.
        if name == f"{start}0" and values.get(name) in ("'MT19937'", "3"):
            array, text = arrays.get(f"{start}1"), values.get(f"{start}1", "")
            if (array and array.shape == (_TWISTER_WORDS,)) or text.count(",") == _TWISTER_WORDS:
                yield start, "random-state"


def _of_torch_optimizers(
    names: list[str], arrays: Mapping[str, DenseArray]
) -> Iterator[tuple[str, str]]:
    """An optimizer has parameter groups, or as TorchRec's do, state under the names of weights."""
    matches = list(filter(None, map(_IN_OPTIMIZER.fullmatch, names)))
    if not matches:
        return
    weights = {name[at:] for name in names if name in arrays for at in level_starts(name)}
    optimizers = {x[1] for x in matches if x[2] == "param_groups" or x[3] in weights}
    for match in (each for each in matches if each[1] in optimizers):
        if match[2] == "param_groups":
            yield match[0], "hyperparameter"
        else:
            yield match[0], "counter" if match[4] == "step" else "dense-slot"


def level_starts(name: str) -> list[int]:
    """Returns the places at which the levels of a name begin."""
    return [0, *(match.end() for match in re.finditer(r"[./]", name))]
