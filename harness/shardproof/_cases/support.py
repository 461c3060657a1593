"""Checks a case against what its system offers."""

from collections.abc import Collection

from shardproof._cases.case import Case
from shardproof._systems.definition import Capabilities, OptionValue

_LARGEST_NUMBER = 1 << 22


def options_of(case: Case, offers: Capabilities) -> dict[str, OptionValue]:
    """The case's options, with the simplest choice for each that it leaves out."""
    return {name: choices[0] for name, choices in offers.options.items()} | case.model.options


def unsupported(case: Case, offers: Capabilities) -> str | None:
    """Why the system cannot run the case, if it cannot."""
    wanted: list[tuple[str, object, Collection[object]]] = [
        ("optimizer", case.model.optimizer, offers.optimizers)
    ]
    for table in case.model.tables:
        wanted.append(("key dtype", table.key_dtype, offers.row_dtypes))
        dtypes = offers.row_dtypes.get(table.key_dtype, ())
        wanted.append((f"row dtype (with {table.key_dtype} keys)", table.dtype, dtypes))
    for name, value in case.model.options.items():
        wanted.append(("option", name, offers.options))
        choices = offers.options.get(name, ("",))
        if not isinstance(choices[0], int):
            wanted.append((name, value, choices))
        elif not isinstance(value, int) or not 1 <= value <= _LARGEST_NUMBER:
            return f"{name} must be a whole number from 1 to {_LARGEST_NUMBER}"
    for what, choice, offered in wanted:
        if choice not in offered:
            return f"{case.system} has no {what} {choice!r}; it has {', '.join(map(str, offered))}"
    return None
