"""Predicts from a case alone whether it will meet a known finding.

This only steers the search, and excuses nothing. It goes by the model and by plain events, so it
misses the findings that depend on a fault or on the files that a folder holds.
"""

from collections.abc import Iterator, Sequence

from shardproof._cases.case import Case
from shardproof._cases.restores import planned_restores
from shardproof._cases.support import save_path_of
from shardproof._check.difference import Difference
from shardproof._core.capabilities import Capabilities
from shardproof._ledger.facts import definition_of, facts_of
from shardproof._ledger.ledger import LedgerEntry
from shardproof._ledger.pattern import Condition, all_hold
from shardproof._play.location import CheckpointFacts, Location


class Forecast:
    def __init__(self, entries: Sequence[LedgerEntry], capabilities: Capabilities) -> None:
        self._capabilities = capabilities
        self._causes = [
            (entry.trigger, [_occasion_of(form) for form in entry.forms]) for entry in entries
        ]

    def meets_known(self, case: Case) -> bool:
        for location in set(self._locations(case)) if self._causes else ():
            difference = Difference(kind="changed-bits", setting=location, problem="")
            for facts in facts_of(case, difference, self._capabilities, {}):
                for trigger, symptoms in self._causes:
                    if all_hold(trigger, facts) and any(all_hold(x, facts) for x in symptoms):
                        return True
        return False

    def _locations(self, case: Case) -> Iterator[Location]:
        for restore in planned_restores(case):
            save, later = restore.save, restore.later_saves
            past = CheckpointFacts(
                path=save.to,
                save_path=save_path_of(save, case, self._capabilities),
                earlier_saves=0,
                overtaken=any(x.folder == save.folder and x.to != save.to for x in later),
                live=restore.is_live,
            )
            yield Location(
                step="restore",
                saved_ranks=restore.saved_ranks,
                restored_ranks=restore.ranks,
                slots=restore.step.slots,
                loader=restore.step.loader,
                past=past,
            )


def _occasion_of(symptom: dict[str, Condition]) -> dict[str, Condition]:
    return {k: v for k, v in symptom.items() if definition_of(k).describes == "occasion"}
