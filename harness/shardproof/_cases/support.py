"""Checks a case against what its system offers."""

from collections.abc import Collection, Mapping

from shardproof._cases.case import Case, Restore
from shardproof._systems.definition import Capabilities, OptionValue, fits

_LARGEST_NUMBER = 1 << 22


def options_of(case: Case, offers: Capabilities) -> dict[str, OptionValue]:
    return applicable_options(case.model.options, offers)


def applicable_options(
    given: Mapping[str, OptionValue], offers: Capabilities
) -> dict[str, OptionValue]:
    """The options that apply, with the simplest value for each that is not given."""
    options: dict[str, OptionValue] = {}
    for name, option in offers.options.items():
        if fits(option.when, options):
            options[name] = given.get(name, option.simplest)
    return options


def unsupported(case: Case, offers: Capabilities) -> str | None:
    """Why the system cannot run the case, if it cannot."""
    return _unknown_choice(case, offers) or _excluded(case, offers)


def _unknown_choice(case: Case, offers: Capabilities) -> str | None:
    options = options_of(case, offers)
    wanted: list[tuple[str, object, Collection[object]]] = [
        ("optimizer", case.model.optimizer, offers.optimizers)
    ]
    for table in case.model.tables:
        wanted.append(("key dtype", table.key_dtype, offers.row_dtypes))
        dtypes = offers.row_dtypes.get(table.key_dtype, ())
        wanted.append((f"row dtype (with {table.key_dtype} keys)", table.dtype, dtypes))
    for name, value in case.model.options.items():
        if name not in options:
            wanted.append(("option (with the case's other options)", name, options))
        elif not isinstance(offers.options[name].simplest, int):
            wanted.append((name, value, offers.options[name].weights))
        elif not isinstance(value, int) or not 1 <= value <= _LARGEST_NUMBER:
            return f"{name} must be a whole number from 1 to {_LARGEST_NUMBER}"
    for what, choice, offered in wanted:
        if choice not in offered:
            return f"{case.system} has no {what} {choice!r}; it has {', '.join(map(str, offered))}"
    return None


def _excluded(case: Case, offers: Capabilities) -> str | None:
    chosen = options_of(case, offers) | {"suite": case.suite, "optimizer": case.model.optimizer}
    orders = [step.slots for step in case.steps if isinstance(step, Restore)]
    for table in case.model.tables:
        if not offers.accepts_name(table.name, chosen):
            return f"not applicable: with these options, a table cannot be named {table.name!r}"
        for slots in dict.fromkeys(orders or ["before"]):
            dtypes = {"key_dtype": table.key_dtype, "dtype": table.dtype}
            if reason := offers.excludes({**chosen, **dtypes, "slots": slots}):
                return f"not applicable: {reason}"
    return None
