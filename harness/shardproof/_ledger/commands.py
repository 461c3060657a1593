"""The ledger as it applies to a user's own command, which has no case.

An entry of a command predicts the parts that differ by their names. Its `releases` are the command
lines for which it was accepted, so that it excuses nothing in another script or with other flags.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from shardproof._check.difference import Difference
from shardproof._ledger.facts import facts_of_command
from shardproof._ledger.ledger import COMMAND_SYSTEM, LedgerEntry
from shardproof._ledger.new_findings import symptom_of
from shardproof._ledger.pattern import Pattern


class CommandLedger:
    def __init__(self, entries: Iterable[LedgerEntry], command: str) -> None:
        self._entries = [
            x for x in entries if COMMAND_SYSTEM in x.systems and command in x.releases
        ]

    def known(self, difference: Difference) -> list[LedgerEntry]:
        facts = [facts_of_command(difference)]
        return [entry for entry in self._entries if entry.fits(facts)][:1]


def pattern_of(differences: Sequence[Difference]) -> Pattern:
    """Returns a pattern that fits these differences, and none of another part or error."""

    def kind_of(difference: Difference) -> tuple[str, str, str]:
        part = difference.part
        return difference.kind, part.role if part else "", (part and part.slot) or ""

    symptoms: list[dict[str, Any]] = []
    for (_, role, slot), group in groupby(sorted(differences, key=kind_of), key=kind_of):
        alike = list(group)
        if role:
            names = [each.part.name for each in alike if each.part]
            symptoms.append(symptom_of(alike[0]) | {"name": names, "slot": slot or None})
        else:
            symptoms += [{"error": each.error} | symptom_of(each) for each in alike]
    setting = differences[0].setting
    trigger = {"saved_ranks": setting.saved_ranks, "restored_ranks": setting.restored_ranks}
    return Pattern.model_validate({"symptoms": symptoms, "trigger": trigger})
