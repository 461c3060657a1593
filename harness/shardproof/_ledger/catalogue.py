"""Recognises a difference: as a ledger entry, or as something that this run has met before."""

from collections.abc import Mapping, Sequence
from itertools import chain, count

from shardproof._cases.case import Case
from shardproof._core.capabilities import Capabilities, System
from shardproof._core.json_files import digest
from shardproof._ledger.derive import NOT_VARIED, Variations, derive_pattern
from shardproof._ledger.explanations import explanations
from shardproof._ledger.facts import OPTION_PREFIX, Fact, facts_of
from shardproof._ledger.ledger import LedgerEntry
from shardproof._ledger.pattern import Bounds, Pattern
from shardproof._state.difference import Difference


class Catalogue:
    def __init__(
        self,
        ledger: Sequence[LedgerEntry],
        system: System,
        capabilities: Capabilities,
        versions: Sequence[Mapping[str, str]],
        earlier: Mapping[str, Pattern],
        accepted: Sequence[LedgerEntry] = (),
        is_strict: bool = False,
    ) -> None:
        """`versions` has one entry for each environment: two if the run has an upgrade.

        `earlier` holds another run's new findings, which keep their ids in this one. `accepted`
        holds the entries of the user's own ledgers, and `ledger` the others.
        """
        self._earlier = earlier
        self._accepted = accepted
        self._is_strict = is_strict
        self._ledger = [*accepted, *ledger]
        self._capabilities = capabilities
        self._releases = [each[system.package] for each in versions]
        self._changed = {name: each != versions[-1].get(name) for name, each in versions[0].items()}
        self._met: list[tuple[str, Pattern]] = []

    def known(self, case: Case, difference: Difference) -> list[LedgerEntry]:
        """The entries that together explain all of it. The user's own are preferred."""
        accepted = self._explaining(self._accepted, case, difference) if self._accepted else []
        return accepted or self._explaining(self._ledger, case, difference)

    def excuses(self, entry: LedgerEntry, is_drawn: bool) -> bool:
        """The one rule for whether a known loss lets a run or a test pass.

        `is_drawn` says that shardproof chose the case: its strategies drew it, or a run took it
        from the ledger. A user's own model is another system, for which nothing is shipped.
        """
        is_accepted = any(entry is each for each in self._accepted)
        return (is_drawn or is_accepted) and not self._is_strict

    def _explaining(
        self, ledger: Sequence[LedgerEntry], case: Case, difference: Difference
    ) -> list[LedgerEntry]:
        """The entry that fits the whole, or else those of its pieces, if every piece has some."""
        releases = set(self._releases if case.environments else self._releases[:1])
        listed = [entry for entry in ledger if releases & set(entry.releases)]

        def entry_of(each: Difference) -> LedgerEntry | None:
            facts = self.facts(case, each)
            return next((entry for entry in listed if entry.fits(facts)), None)

        def entries_of(piece: Difference) -> list[LedgerEntry]:
            for causes in explanations(piece):
                if len(entries := list(filter(None, map(entry_of, causes)))) == len(causes):
                    return entries
            return []

        pieces = difference.pieces
        if pieces and (whole := entry_of(difference)):
            return [whole]
        found = list(map(entries_of, pieces or [difference]))
        return list({x.id: x for x in chain(*found)}.values()) if all(found) else []

    def twin(self, case: Case, difference: Difference) -> LedgerEntry | None:
        """For a new difference, the entry that fits it but for the release."""
        facts = self.facts(case, difference)
        return next((entry for entry in self._ledger if entry.fits(facts)), None)

    def met_before(self, case: Case, difference: Difference) -> str:
        """The id that it was added under, or an empty one."""
        facts = self.facts(case, difference)
        return next((name for name, pattern in self._met if pattern.fits(facts)), "")

    def add(
        self, case: Case, differences: list[Difference], variations: Variations = NOT_VARIED
    ) -> tuple[str, Pattern]:
        """Names a new finding. The id is the same whatever the seed, suite or release."""
        facts = self.facts(case, differences[0])
        if twin := self.twin(case, differences[0]):
            name, pattern = twin.id, Pattern(symptoms=twin.symptoms, trigger=twin.trigger)
        elif earlier := [each for each in self._earlier.items() if each[1].fits(facts)]:
            name, pattern = earlier[0]
        else:
            pattern = derive_pattern(case, differences, self._capabilities, variations)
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

    def _unused(self, name: str, twin: LedgerEntry | None) -> str:
        """Under an entry's id, a new finding would be taken for it. A twin's id is shared."""
        taken = {each.id for each in self._ledger if each.releases and each is not twin}
        names = chain([name], (f"{name[:90]}-{number}" for number in count(2)))
        return next(each for each in names if each not in taken)

    def facts(self, case: Case, difference: Difference) -> list[dict[str, Fact]]:
        return list(
            facts_of(
                case, difference, self._capabilities, self._changed if case.environments else {}
            )
        )
