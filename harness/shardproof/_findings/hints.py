"""Turns shipped entries into hints for a user's own model. A hint names a finding, and no more."""

from collections.abc import Iterable, Iterator

from shardproof._core.capabilities import System
from shardproof._findings.facts import OPTION_PREFIX, Fact
from shardproof._findings.ledger import Entry
from shardproof._findings.pattern import Condition, all_hold


def hints(entries: Iterable[Entry], system: System) -> Iterator[Entry]:
    """How the user's code is written is not known, so the usual options are assumed."""
    capabilities = system.capabilities
    usual: dict[str, Fact] = {
        OPTION_PREFIX + k: v.simplest for k, v in capabilities.options.items()
    }
    save_paths = capabilities.storage.interchangeable if capabilities.storage else ()
    styles = [usual, *(usual | {f"{OPTION_PREFIX}save_path": each} for each in save_paths)]

    def could_hold(conditions: dict[str, Condition]) -> bool:
        of_options = {k: v for k, v in conditions.items() if k.startswith(OPTION_PREFIX)}
        return any(all_hold(of_options, style) for style in styles)

    def rest(conditions: dict[str, Condition]) -> dict[str, Condition]:
        return {k: v for k, v in conditions.items() if not k.startswith(OPTION_PREFIX)}

    for entry in entries:
        symptoms = [rest(each) for each in entry.symptoms if could_hold(each)]
        trigger = rest(entry.trigger)
        if system.name in entry.systems and symptoms and trigger and could_hold(entry.trigger):
            yield entry.model_copy(
                update={"symptoms": symptoms, "trigger": trigger, "releases": []}
            )
