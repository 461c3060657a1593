"""Tells TFRA's tables from their slots. A slot is a table whose name extends its owner's."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from shardproof._state.state import Part

POLICY_SLOTS = ("frequency", "timestamp")
_OF_LAYER = "-parameter"  # What a Keras layer adds to the name of its table.
_OPTIMIZERS = "DynamicEmbedding_.*|Adam|Adamax|Nadam|Adagrad|Adadelta|Ftrl|Momentum|SGD|RMS[Pp]rop"
_USUAL_SLOTS = "m|v|u|vhat|accumulator|accum|accum_grad|accum_var|linear|momentum|rms|mg|velocity"
_CERTAIN_SLOT = re.compile(rf"(?:{_OPTIMIZERS})_(\w+)", re.S)
# A table could have such a name too.
_LIKELY_SLOT = re.compile(rf".+?_({_USUAL_SLOTS})|({'|'.join(POLICY_SLOTS)})", re.S)
_OBJECT_ENTRY = re.compile(r"(.*/|)tables_of_([^/]+)/(\d{1,6})/\.ATTRIBUTES/table.*", re.S)
_GRAPH_ENTRY = re.compile(r"(?:.*/)?([^/]+)_mht_(\d{1,6})of\d{1,6}(-\w+)?", re.S)


@dataclass(frozen=True)
class TableName:
    in_files: str  # With an underscore for each slash.
    exact: str | None = None  # Only a checkpoint of objects records it.
    is_in_optimizer: bool = field(default=False, compare=False)


# Whether the rows of the second table have the width that a slot of the first would have.
Fits = Callable[[TableName, TableName, str], bool]


def table_of_entry(entry: str) -> tuple[TableName, int] | None:
    """The table and the device that an entry of TensorFlow's index belongs to."""
    if match := _OBJECT_ENTRY.fullmatch(entry):
        exact = re.sub(r"\.(.)", lambda escape: "/" if escape[1] == "S" else ".", match[2])
        owner = "optimizer" in match[1].replace(match[2], "").lower()
        return TableName(exact.replace("/", "_"), exact, owner), int(match[3])
    if match := _GRAPH_ENTRY.fullmatch(entry):
        return TableName(match[1]), int(match[2]) - 1
    return None


def parts_of(names: Sequence[TableName], fits: Fits = lambda *_: True) -> dict[TableName, Part]:
    by_file = {name.in_files: name for name in names}
    parts = {name: _part_of(name, by_file, fits) for name in names}
    uses = Counter(parts.values())
    for name, part in parts.items():
        if uses[part] > 1:
            own = name.exact or name.in_files
            parts[name] = part._replace(slot=own) if part.slot else Part("table", own)
    return parts


def _part_of(name: TableName, by_file: dict[str, TableName], fits: Fits) -> Part:
    text = name.in_files
    table, joint, rest = text.partition(f"{_OF_LAYER}_")
    if joint and not text.endswith(_OF_LAYER):
        exact = name.exact and name.exact.rpartition("/")[2]
        return Part("slot", table, exact or re.sub(r"(?s).*-shadow_", "", rest))
    for at in reversed([at for at, letter in enumerate(text) if letter == "_"]):
        if (owner := by_file.get(text[:at])) and (slot := _slot_name(owner, name, fits)):
            return Part("slot", owner.in_files, slot)
    return Part("table", text.removesuffix(_OF_LAYER))


def _slot_name(owner: TableName, name: TableName, fits: Fits) -> str | None:
    rest = name.in_files[len(owner.in_files) + 1 :]
    if name.exact and not name.exact.startswith(f"{owner.exact}/"):
        return None
    certain, likely = _CERTAIN_SLOT.fullmatch(rest), _LIKELY_SLOT.fullmatch(rest)
    if name.exact and (certain or name.is_in_optimizer):
        return name.exact.rpartition("/")[2]
    if certain:
        return certain[1]
    slot = likely and (likely[1] or likely[2])
    return slot if slot and fits(owner, name, slot) else None
