"""Recognises a difference: as a ledger entry, or as something that this run has met before."""

from collections.abc import Mapping, Sequence
from itertools import chain, count

from shardproof._cases.case import Case
from shardproof._core.capabilities import Capabilities, System
from shardproof._core.json_files import digest
from shardproof._findings.derive import derive_pattern
from shardproof._findings.facts import OPTION_PREFIX, Fact, facts_of
from shardproof._findings.ledger import Entry
from shardproof._findings.pattern import Bounds, Pattern
from shardproof._state.difference import Difference


class Catalogue:
    def __init__(
        self,
        ledger: Sequence[Entry],
        system: System,
        capabilities: Capabilities,
        versions: Sequence[Mapping[str, str]],
        earlier: Mapping[str, Pattern],
    ) -> None:
        """`versions` has one entry for each environment: two if the run has an upgrade.

        `earlier` holds another run's new findings, which keep their ids in this one.
        """
        self._earlier = earlier
        self._ledger = ledger
        self._capabilities = capabilities
        self._releases = [each[system.package] for each in versions]
        self._changed = {name: each != versions[-1].get(name) for name, each in versions[0].items()}
        self._met: list[tuple[str, Pattern]] = []

    def known(self, case: Case, difference: Difference) -> list[Entry]:
        """The entry that fits it, or else those of its pieces, if every piece has one."""
        if whole := self._listed(case, difference):
            return [whole]
        entries = [self._listed(case, piece) for piece in difference.pieces]
        return list({x.id: x for x in entries if x}.values()) if all(entries) else []

    def _listed(self, case: Case, difference: Difference) -> Entry | None:
        releases = self._releases if case.environments else self._releases[:1]
        fitting = self._fitting(case, difference)
        return next((entry for entry in fitting if set(releases) & set(entry.releases)), None)

    def twin(self, case: Case, difference: Difference) -> Entry | None:
        """For a new difference, the entry that fits it but for the release."""
        return next(iter(self._fitting(case, difference)), None)

    def met_before(self, case: Case, difference: Difference) -> str:
        """The id that it was added under, or an empty one."""
        facts = self.facts(case, difference)
        return next((name for name, pattern in self._met if pattern.fits(facts)), "")

    def add(
        self, case: Case, differences: list[Difference], fails_unresharded: bool = False
    ) -> tuple[str, Pattern]:
        """Names a new finding. The id is the same whatever the seed, suite or release."""
        facts = self.facts(case, differences[0])
        if twin := self.twin(case, differences[0]):
            name, pattern = twin.id, Pattern(symptoms=twin.symptoms, trigger=twin.trigger)
        elif earlier := [each for each in self._earlier.items() if each[1].fits(facts)]:
            name, pattern = earlier[0]
        else:
            pattern = derive_pattern(case, differences, self._capabilities, fails_unresharded)
            # How far a number was shrunk is luck, so numbers stay out of the id.
            essence = [
                f"{fact} {'' if isinstance(test, Bounds) else test}"
                for fact, test in pattern.trigger.items()
            ]
            symptom = pattern.symptoms[0]
            kind = "wrong-rows" if isinstance(symptom["kind"], list) else symptom["kind"]
            name = f"{kind}-{digest(case.system, str(symptom), *essence)}"
        name = self._unused(name, twin)
        # A shrunk case has a small buffer only so that few keys can overflow it.
        trigger = {
            fact: test
            for fact, test in pattern.trigger.items()
            if not (fact.startswith(OPTION_PREFIX) and isinstance(test, Bounds))
        }
        self._met.append((name, pattern.model_copy(update={"trigger": trigger})))
        return name, pattern

    def _unused(self, name: str, twin: Entry | None) -> str:
        """Under an entry's id, a new finding would be taken for it. A twin's id is shared."""
        taken = {each.id for each in self._ledger if each.releases and each is not twin}
        names = chain([name], (f"{name[:90]}-{number}" for number in count(2)))
        return next(each for each in names if each not in taken)

    def _fitting(self, case: Case, difference: Difference) -> list[Entry]:
        facts = self.facts(case, difference)
        return [entry for entry in self._ledger if entry.fits(facts)]

    def facts(self, case: Case, difference: Difference) -> list[dict[str, Fact]]:
        return list(
            facts_of(
                case, difference, self._capabilities, self._changed if case.environments else {}
            )
        )
