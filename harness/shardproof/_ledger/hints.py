"""Matches a user's own model with the shipped entries. A hint names a finding, and excuses nothing.

Most entries depend on how the model is built and saved, which for a user's code is not known. So an
entry is matched by its damage and by the events of the case.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from shardproof._core.capabilities import System
from shardproof._ledger.facts import OPTION_PREFIX, Fact
from shardproof._ledger.ledger import LedgerEntry
from shardproof._ledger.pattern import Condition, all_hold
from shardproof._state.difference import Difference

Conditions = dict[str, Condition]
FactsOf = Callable[[Difference], list[dict[str, Fact]]]
_UP_TO_THE_USER = (OPTION_PREFIX, "optimizer", "slots")


class Hints:
    def __init__(self, entries: Iterable[LedgerEntry], system: System, release: str) -> None:
        """`system` is the shipped one that the user's model resembles."""
        self._capabilities = system.capabilities
        is_pinned = any(each.release == release for each in system.environments)
        self._entries = [
            entry
            for entry in entries
            if system.name in entry.systems and (release in entry.releases or not is_pinned)
        ]

    def of_usual_code(self) -> Iterator[LedgerEntry]:
        """The entries that need no unusual option. With no release, they can only be twins."""
        usual, storage = self._usual_options(), self._capabilities.storage
        save_paths = storage.interchangeable if storage else ()
        styles = [usual, *(usual | {f"{OPTION_PREFIX}save_path": each} for each in save_paths)]

        def could_hold(conditions: Conditions) -> bool:
            of_options = {k: v for k, v in conditions.items() if k.startswith(OPTION_PREFIX)}
            return any(all_hold(of_options, style) for style in styles)

        hinted = self._loosened(could_hold, (OPTION_PREFIX,))
        return (entry for entry in hinted if entry.trigger)

    def likely_causes(
        self, differences: Sequence[Difference], facts_of: FactsOf
    ) -> list[LedgerEntry]:
        """The entries that would explain all of a failure, if the code had the options they need.

        Those that predict harm to a kind of state which came back whole are left out, if any other
        remains. Bugs come first, since a user is less likely to do what the library warns of.
        """

        def explains(entry: LedgerEntry, whole: Difference) -> bool:
            pieces = whole.pieces or [whole]
            return entry.fits(facts_of(whole)) or all(entry.fits(facts_of(x)) for x in pieces)

        fitting = [
            entry
            for entry in self._loosened(self._needs_no_server, _UP_TO_THE_USER)
            if all(explains(entry, each) for each in differences)
        ]
        harmed = {each.part.role for each in differences if each.part}
        exact = [entry for entry in fitting if _roles(entry.symptoms[0]) <= harmed]
        return sorted(exact or fitting, key=lambda entry: entry.category != "bug")

    def _loosened(
        self, could_hold: Callable[[Conditions], bool], unknown: tuple[str, ...]
    ) -> Iterator[LedgerEntry]:
        """Each entry that could hold, without its conditions on the `unknown` facts."""

        def rest(conditions: Conditions) -> Conditions:
            return {k: v for k, v in conditions.items() if not k.startswith(unknown)}

        for entry in self._entries:
            symptoms = [rest(each) for each in entry.symptoms if could_hold(each)]
            if symptoms and could_hold(entry.trigger):
                loose = {"symptoms": symptoms, "trigger": rest(entry.trigger), "releases": []}
                yield entry.model_copy(update=loose)

    def _usual_options(self) -> dict[str, Fact]:
        return {OPTION_PREFIX + k: v.simplest for k, v in self._capabilities.options.items()}

    def _needs_no_server(self, conditions: Conditions) -> bool:
        """A user's model keeps its files in the folder that it is given, not in Redis or S3."""
        capabilities = self._capabilities
        choosing = {name for server in capabilities.servers for name in server.when}
        facts: dict[str, Fact] = {}
        for name, option in capabilities.options.items():
            if name in choosing:
                facts[OPTION_PREFIX + name] = option.simplest
            elif any(
                facts.get(OPTION_PREFIX + other, values[0]) not in values
                for other, values in option.when.items()
            ):
                facts[OPTION_PREFIX + name] = None
        return all_hold({k: v for k, v in conditions.items() if k in facts}, facts)


def _roles(symptom: Conditions) -> set[object]:
    roles = symptom.get("part") or []
    return set(roles) if isinstance(roles, list) else {roles}
