"""Fills out the case of a ledger entry, so that it can show more than the entry's own bug.

An entry's case is as small as can be: often one key, no slots, and for a crash no key at all. In
such a case a change that makes the bug worse has nothing more to lose. One that merely hides an
error would even pass for a fix.
"""

from functools import partial
from typing import Any

from shardproof._cases.case import Case
from shardproof._cases.steps import Plant
from shardproof._cases.support import unsupported
from shardproof._core.capabilities import Capabilities
from shardproof._search.shrinking.edits import edited
from shardproof._state.dtypes import is_float

_KEYS_A_STEP = 24
_NEW_KEYS_A_STEP = 8  # The others were trained in the step before, so saves differ in both ways.
_LEAST_DIM = 4


def fuller_case(case: Case, capabilities: Capabilities) -> Case | None:
    """Returns the case with more keys, wider rows and, if the system offers that, with slots."""
    slots = capabilities.optimizers
    optimizers = [] if slots[case.model.optimizer] else sorted(slots, key=lambda x: x != "adam")
    for optimizer in [*(each for each in optimizers if slots[each]), case.model.optimizer]:
        fuller = edited(case, partial(_fill, case, optimizer))
        if fuller and not unsupported(fuller, capabilities):
            return fuller
    return None


def _fill(case: Case, optimizer: str, fields: dict[str, Any]) -> None:
    fields["model"]["optimizer"] = optimizer
    for table in fields["model"]["tables"]:
        table["dim"] = max(table["dim"], _LEAST_DIM)
    steps = fields["steps"]
    if case.suite == "resume":  # At another rank count, a later step may have only one key.
        steps = steps[: [step["do"] for step in steps].index("save")]
    for number, step in enumerate(each for each in steps if each["do"] == "train"):
        for table in (each for each in case.model.tables if is_float(each.dtype)):
            first = number * _NEW_KEYS_A_STEP
            numbers = [x % (table.rows or x + 1) for x in range(first, first + _KEYS_A_STEP)]
            keys = map(str, numbers) if table.key_dtype == "string" else numbers
            planted = case.keys(table.name, (Plant,))
            more = [*step["keys"].get(table.name, []), *(x for x in keys if x not in planted)]
            step["keys"][table.name] = list(dict.fromkeys(more))
