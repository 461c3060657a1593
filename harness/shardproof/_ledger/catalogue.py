"""Recognises a difference as one or more ledger entries, or as something met before in this run.

Known findings combine without being listed in pairs. If two bugs strike different rows of a table,
each group of rows is matched on its own. Two can also strike the same row. A file that a case
damaged can stay in the folder, and be read by the restore of a much later save. That takes two
faults: the restore read a file that was not its own, and it did not notice the damage. The rows are
known only if the ledger knows both, so a library that begins to read old files is still reported.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, count

from shardproof._cases.case import Case
from shardproof._check.difference import Difference
from shardproof._core.capabilities import Capabilities, System
from shardproof._core.json_files import digest
from shardproof._ledger.facts import OPTION_PREFIX, Fact, facts_of
from shardproof._ledger.ledger import LedgerEntry
from shardproof._ledger.new_findings import NOT_VARIED, Variations, derive_pattern
from shardproof._ledger.pattern import Bounds, Pattern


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
        has_base: bool = False,
    ) -> None:
        """`versions` has one entry for each environment: two if the run has an upgrade or a base.

        `earlier` holds another run's new findings, which keep their ids in this one. `accepted`
        holds the entries of the user's own ledgers, and `ledger` the others.
        """
        self._earlier = earlier
        self._accepted = accepted
        self._is_strict = is_strict
        self._has_base = has_base
        self._ledger = [*accepted, *ledger]
        self._capabilities = capabilities
        self._releases = [each[system.package] for each in versions]
        self._changed = {name: each != versions[-1].get(name) for name, each in versions[0].items()}
        self._met: list[tuple[str, Pattern]] = []

    def known(self, case: Case, difference: Difference) -> list[LedgerEntry]:
        """Returns the entries that together explain all of it. The user's own are preferred."""
        accepted = self._explaining(self._accepted, case, difference) if self._accepted else []
        return accepted or self._explaining(self._ledger, case, difference)

    def excuses(self, entry: LedgerEntry, is_drawn: bool) -> bool:
        """Decides whether a known loss lets a run or a test pass. Nothing else does.

        `is_drawn` says that shardproof chose the case: its strategies drew it, or a run took it
        from the ledger. A user's own model is another system, for which nothing is shipped. With a
        base, a known loss is one that the candidate has not brought about, whoever chose the case.
        """
        is_accepted = any(entry is each for each in self._accepted)
        return (is_drawn or is_accepted or self._has_base) and not self._is_strict

    def _explaining(
        self, ledger: Sequence[LedgerEntry], case: Case, difference: Difference
    ) -> list[LedgerEntry]:
        """Returns the entry that fits the whole, or else those of its pieces, if each has some."""
        releases = set(
            self._releases if case.environments or self._has_base else self._releases[:1]
        )
        listed = [entry for entry in ledger if releases & set(entry.releases)]

        def entry_of(each: Difference) -> LedgerEntry | None:
            facts = self.facts(case, each)
            return next((entry for entry in listed if entry.fits(facts)), None)

        def entries_of(piece: Difference) -> list[LedgerEntry]:
            for causes in _explanations(piece):
                if len(entries := list(filter(None, map(entry_of, causes)))) == len(causes):
                    return entries
            return []

        pieces = difference.pieces
        if pieces and (whole := entry_of(difference)):
            return [whole]
        found = list(map(entries_of, pieces or [difference]))
        return list({x.id: x for x in chain(*found)}.values()) if all(found) else []

    def twin(self, case: Case, difference: Difference) -> LedgerEntry | None:
        """Returns, for a new difference, the entry that fits it but for the release."""
        facts = self.facts(case, difference)
        return next((entry for entry in self._ledger if entry.fits(facts)), None)

    def met_before(self, case: Case, difference: Difference) -> str:
        """Returns the id that it was added under, or an empty one."""
        facts = self.facts(case, difference)
        return next((name for name, pattern in self._met if pattern.fits(facts)), "")

    def add(
        self, case: Case, differences: list[Difference], variations: Variations = NOT_VARIED
    ) -> tuple[str, Pattern]:
        """Names a new finding. The id is the same whatever the seed, suite or release."""
        facts = self.facts(case, differences[0])
        # A regression may fit an entry, and must not be taken for the loss that both sides have.
        if twin := None if self._has_base else self.twin(case, differences[0]):
            name, pattern = twin.id, twin.spelt_out()
        elif earlier := [each for each in self._earlier.items() if each[1].fits(facts)]:
            name, pattern = earlier[0]
        else:
            pattern = derive_pattern(case, differences, self._capabilities, variations)
            # How far a number was shrunk is luck, so numbers stay out of the id.
            essence = [
                f"{fact} {'' if isinstance(test, Bounds) else test}"
                for fact, test in pattern.trigger.items()
            ]
            symptom = pattern.forms[0]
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


def _explanations(rows: Difference) -> Iterator[list[Difference]]:
    """Yields each way in which the rows may have come about, as differences that must be known."""
    yield [rows]
    if not (old := rows.old_damage):
        return
    # What is left of a damaged shard is no whole one, so that fact says nothing here.
    from_old_files = rows.model_copy(update={"whole_shards": True})
    if rows.stale:
        yield [from_old_files]
    if_undamaged = {"kind": "changed-bits", "stale": True, "holds": ("another-save",)}
    as_at_first = {
        "kind": "silent-damage",
        "setting": rows.setting.noting(damage=old.how, file=old.file, other_file=old.other_file),
        "count": len(rows.keys),
        "parts_hit": old.parts_hit,
        "in_damaged_file": old.keys_in_files.issuperset(rows.keys),
        "flipped_key": old.flipped_keys.issuperset(rows.keys),
    }
    yield [from_old_files.model_copy(update=each) for each in (if_undamaged, as_at_first)]
