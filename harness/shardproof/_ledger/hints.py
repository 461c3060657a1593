"""Matches a user's own model with the shipped entries. A hint names a finding, and excuses nothing.

Most entries depend on how the model is built and saved, which for a user's code is not known. So an
entry is matched by its damage and by the events of the case. If none fits, the advice is the usual
remedy for that kind of damage.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from shardproof._check.difference import Difference
from shardproof._core.capabilities import System
from shardproof._ledger.facts import OPTION_PREFIX, Fact
from shardproof._ledger.ledger import LedgerEntry
from shardproof._ledger.pattern import Condition, all_hold

Conditions = dict[str, Condition]
FactsOf = Callable[[Difference], list[dict[str, Fact]]]
_UP_TO_THE_USER = (OPTION_PREFIX, "optimizer", "slots")
_LEAST_CHANCE = 0.02  # That a drawn case has the options.
_UNKNOWN = "No known bug of the library predicts this, so look at your own save and restore first."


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
        """Yields the entries that need no unusual option. With no release, they are only twins."""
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
        """Lists the entries that would explain all of a failure, given the options they need.

        Those that predict harm to a kind of state which came back whole are left out, if any other
        remains. Bugs come first, since a user is less likely to do what the library warns of.
        """

        def explains(entry: LedgerEntry, whole: Difference) -> bool:
            pieces = whole.pieces or [whole]
            return entry.fits(facts_of(whole)) or all(entry.fits(facts_of(x)) for x in pieces)

        unlikely = {each.id for each in self._entries if self._is_far_fetched(each)}
        fitting = [
            entry
            for entry in self._loosened(self._needs_no_server, _UP_TO_THE_USER)
            if entry.id not in unlikely and all(explains(entry, each) for each in differences)
        ]
        harmed = {each.part.role for each in differences if each.part}
        exact = [entry for entry in fitting if _roles(entry.forms[0]) <= harmed]
        return sorted(exact or fitting, key=lambda entry: entry.category != "bug")

    def _loosened(
        self, could_hold: Callable[[Conditions], bool], unknown: tuple[str, ...]
    ) -> Iterator[LedgerEntry]:
        """Yields each entry that could hold, without its conditions on the `unknown` facts."""

        def rest(conditions: Conditions) -> Conditions:
            return {k: v for k, v in conditions.items() if not k.startswith(unknown)}

        for entry in self._entries:
            symptoms = [rest(each) for each in entry.forms if could_hold(each)]
            if symptoms and could_hold(entry.trigger):
                loose = {"symptoms": symptoms, "trigger": rest(entry.trigger), "releases": []}
                yield entry.model_copy(update=loose)

    def _usual_options(self) -> dict[str, Fact]:
        return {OPTION_PREFIX + k: v.simplest for k, v in self._capabilities.options.items()}

    def _is_far_fetched(self, entry: LedgerEntry) -> bool:
        """Many mistakes lose rows. To blame a bug that needs very rare options would be a guess."""
        chance = 1.0
        for name, option in self._capabilities.options.items():
            if condition := entry.trigger.get(fact := OPTION_PREFIX + name):
                weights = option.weights
                fitting = (x for x in weights if all_hold({fact: condition}, {fact: x}))
                chance *= sum(weights[x] for x in fitting) / sum(weights.values())
        only_loses_rows = entry.forms[0].get("kind") == "missing-rows"
        only_loses_rows &= not any("error" in each for each in entry.forms)
        return only_loses_rows and 0 < chance < _LEAST_CHANCE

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


class Advice(NamedTuple):
    cause: str | None
    workaround: str | None


def advice_for(difference: Difference, likely: Sequence[LedgerEntry]) -> Advice:
    """`likely` holds the entries whose damage fits, with the likeliest first."""
    if not likely:
        return Advice(_UNKNOWN, _usual_remedy(difference))
    first, *others = likely
    cause = f"The likely cause is {first.id}: {first.title}."
    if others:
        cause += f" The damage also fits {', '.join(each.id for each in others)}."
    return Advice(cause, first.workaround or _usual_remedy(difference))


def _usual_remedy(difference: Difference) -> str:
    role, name = difference.part[:2] if difference.part else (None, "")
    past, setting = difference.setting.past, difference.setting
    if past and past.damage:
        return "Store a checksum of each file, and let your restore raise if one does not match."
    if past and past.fault:
        return "Save under a new name, and rename that into place when every rank has finished."
    if difference.kind in ("crash", "hang"):
        return "Check that every rank makes the same calls, and that restore reads what save wrote."
    if difference.kind == "diverged":
        return "Some state that training uses is in no checkpoint. Save and restore it too."
    # PyTorch's schedulers count their steps in this field.
    if role == "hyperparameter" or (role == "counter" and name.endswith(".last_epoch")):
        return "Save and restore the scheduler, and the optimizer with its settings."
    if role in ("slot", "dense-slot", "counter"):
        return "Save the optimizer with the model, and make its slots before you load them."
    if setting.saved_ranks > 1:
        return "Check that every rank saves its own part, and that every rank restores."
    return "Check that your save holds this, and that nothing initialises it after the restore."
