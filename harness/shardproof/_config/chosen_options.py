"""Reads --option, with which a run draws only some values of a system's options."""

from collections.abc import Sequence

from shardproof._core.capabilities import Choices, OptionValue, System
from shardproof._core.errors import UsageError


def chosen_options(texts: Sequence[str], system: System) -> Choices:
    options = system.capabilities.options
    chosen: dict[str, tuple[OptionValue, ...]] = {}
    for text in texts:
        name, _, values = (part.strip() for part in text.lower().partition("="))
        if name not in options:
            names = ", ".join(options) or "none"
            raise UsageError(f"--option {text}: {system.name} has no such option; it has {names}")
        offered = {str(value): value for value, weight in options[name].weights.items() if weight}
        wanted = [value.strip() for value in values.split(",")]
        if not offered.keys() >= set(wanted):
            raise UsageError(f"--option {text}: give {name}= and some of {','.join(offered)}")
        chosen[name] = tuple(
            dict.fromkeys([*chosen.get(name, ()), *map(offered.__getitem__, wanted)])
        )
    if problem := system.capabilities.restricted_to(chosen).contradiction():
        raise UsageError(f"these values of --option cannot be drawn: {problem}")
    return chosen
