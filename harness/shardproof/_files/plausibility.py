"""Looks for values and shapes that a healthy job would hardly have saved."""

import re
from collections import defaultdict

import numpy as np

from shardproof._files.contents import Checkpoint
from shardproof._state.comparison import Tally
from shardproof._state.dtypes import Array, as_floats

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
        self._is_squares = is_squares or bool(_SQUARES.fullmatch(name))
        self._should_vary = bool(_EMBEDDING.fullmatch(name)) and "float" in dtype
        self._nonfinite, self._huge, self._negative = Tally(), Tally(), Tally()
        self._is_zero: bool | None = None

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


def check_shapes(checkpoint: Checkpoint) -> None:
    weights, warnings = checkpoint.weights, checkpoint.warnings
    warnings += (f"{x.part} is empty" for x in checkpoint.tables if not (x.rows or x.part.slot))
    shapes = defaultdict(set)  # By each way in which an optimizer could name the weight.
    for name, weight in weights.items():
        if not weight.size and _EMBEDDING.fullmatch(name):
            warnings.append(f"the embedding {name!r} is empty: its shape is {list(weight.shape)}")
        for start in [0, *(match.end() for match in re.finditer(r"[./]", name[:1000]))]:
            shapes[name[start:]].add(weight.shape)
    for name, weight in weights.items():
        slot = _TORCH_SLOT.fullmatch(name[:1000])
        if (
            slot
            and not slot[1].isdecimal()
            and weight.shape not in (shapes.get(slot[1]) or [weight.shape])
        ):
            warnings.append(
                f"the slot {name!r} has the shape {list(weight.shape)}, unlike its weight"
            )
