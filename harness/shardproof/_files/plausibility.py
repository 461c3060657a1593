"""Looks for values and shapes that a healthy job would hardly have saved."""

import re
from collections import defaultdict

import numpy as np

from shardproof._files.contents import Checkpoint
from shardproof._files.roles import level_starts
from shardproof._state.comparison import Tally
from shardproof._state.dtypes import Array, as_floats, cell_size, cell_type

_HUGE = 1e30  # Memory that was never written, or a flipped exponent, looks like this.
_EMBEDDING = re.compile(
    r"(?i)(.*[./_])?(emb\w*|wte|\w*_embeddings?)([./](weight|embeddings|vars/0))?(:0)?"
)
_SQUARES = re.compile(r".*[./](exp_avg_sq|square_avg)|.*\.OPTIMIZER_SLOT/.*/(v|rms)")
_TORCH_SLOT = re.compile(r".*?state\.(.+)\.(exp_avg|exp_avg_sq|sum|square_avg|momentum_buffer)")


class Values:
    """Of one table, slot or weight."""

    def __init__(self, label: str, name: str, dtype: str, is_squares: bool = False) -> None:
        self._label = label
        self._dtype = dtype
        self._is_squares = is_squares or _is_of_squares(name)
        self._should_vary = "float" in dtype and _is_an_embedding(name)
        self._tallies = self._nonfinite, self._huge, self._negative = Tally(), Tally(), Tally()
        self._is_zero: bool | None = None

    @staticmethod
    def depends_on(name: str) -> bool:
        """Tells whether values that are ordinary elsewhere would be odd under this name."""
        return _is_an_embedding(name) or _is_of_squares(name)

    @property
    def is_remarkable(self) -> bool:
        return any(self._tallies) or bool(self._should_vary and self._is_zero)

    def include(self, later: "Values") -> None:
        """Takes over the values of further rows."""
        self._is_zero = self._is_zero and later._is_zero
        for own, other in zip(self._tallies, later._tallies, strict=True):
            own.keys = (own.keys + other.keys)[: own.most_keys]
            own.count += other.count

    def add(self, keys: Array, cells: Array) -> None:
        numbers = as_floats(cells, self._dtype)
        if numbers is None or not numbers.size:
            return
        low, high = numbers.min(), numbers.max()
        self._is_zero = self._is_zero is not False and bool(low == high == 0)
        if (0 if self._is_squares else -_HUGE) <= low and high < _HUGE:
            return
        finite = np.isfinite(numbers)
        # The lowest number of a dtype is the usual value of an attention mask.
        huge = (
            finite & (np.abs(numbers) >= _HUGE) & (np.abs(numbers) != np.finfo(numbers.dtype).max)
        )
        self._nonfinite.add(keys[~finite.all(axis=1)])
        self._huge.add(keys[huge.any(axis=1)])
        self._negative.add(keys[(numbers < 0).any(axis=1) & self._is_squares])

    def report(self, checkpoint: Checkpoint, fail_on_nonfinite: bool) -> None:
        of_nonfinite = checkpoint.problems if fail_on_nonfinite else checkpoint.warnings
        for notes, tally, what in [
            (of_nonfinite, self._nonfinite, "rows hold NaN or infinity"),
            (checkpoint.warnings, self._huge, f"rows hold a value of {_HUGE:g} or more"),
            (checkpoint.warnings, self._negative, "rows hold a negative average of squares"),
        ]:
            if tally:
                notes.append(f"{self._label}: {tally.describe(what)}")
        if self._should_vary and self._is_zero:
            checkpoint.warnings.append(f"{self._label} is all zeros")


def are_ordinary(content: bytes, dtype: str) -> bool:
    numbers = as_floats(np.frombuffer(content, cell_type(cell_size(dtype))), dtype)
    return (
        numbers is None or not numbers.size or bool(-_HUGE < numbers.min() <= numbers.max() < _HUGE)
    )


def check_shapes(checkpoint: Checkpoint) -> None:
    weights, warnings = checkpoint.weights, checkpoint.warnings
    warnings += (f"{x.part} is empty" for x in checkpoint.tables if not (x.rows or x.part.slot))
    for name, weight in weights.items():
        if 0 in weight.shape and _is_an_embedding(name):
            warnings.append(f"the embedding {name!r} is empty: its shape is {list(weight.shape)}")
    slots = [
        _TORCH_SLOT.fullmatch(name) for name in weights if "state." in name and len(name) < 1000
    ]
    named = [slot for slot in slots if slot and not slot[1].isdecimal()]
    shapes = defaultdict(set)  # By each way in which an optimizer could name the weight.
    for name, weight in weights.items() if named else ():
        for start in level_starts(name[:1000]):
            shapes[name[start:]].add(weight.shape)
    for slot in named:
        if (shape := weights[slot[0]].shape) not in (shapes.get(slot[1]) or [shape]):
            warnings.append(f"the slot {slot[0]!r} has the shape {list(shape)}, unlike its weight")


def _is_an_embedding(name: str) -> bool:
    """The pattern is slow, and few names get as far as it."""
    lower = name[-1000:].lower()
    return ("emb" in lower or "wte" in lower) and bool(_EMBEDDING.fullmatch(lower))


def _is_of_squares(name: str) -> bool:
    return name.endswith(("_sq", "_avg", "/v", "/rms")) and bool(_SQUARES.fullmatch(name))
