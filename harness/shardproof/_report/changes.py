"""Says what is new, fixed and unchanged between two runs, as far as their cases show it."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from shardproof._core.errors import UsageError
from shardproof._core.progress import printable
from shardproof._core.words import plural
from shardproof._ledger.facts import Fact
from shardproof._report.report import Finding, Report
from shardproof._report.sides import describe_sides
from shardproof._report.text import describe_verdict, headline

_Key = tuple[tuple[str, Fact], ...]


class RunChanges:
    def __init__(self, old: Report, new: Report) -> None:
        if old.system != new.system:
            systems = printable(f"{old.system} and the other {new.system}")
            raise UsageError(f"one run tested {systems}: give both the same --system")
        self._old, self._new = old, new
        self.regressions: list[tuple[Finding, str]] = []  # A case of theirs held in the old run.
        self.new: list[tuple[Finding, str]] = []  # No case shows that the old run lacked them.
        self.fixed: list[tuple[Finding, str]] = []
        self.unchanged: list[tuple[Finding, str]] = []
        self.not_rerun: list[tuple[Finding, str]] = []
        before, now = (
            [finding for finding in report.findings if finding.status != "fixed"]
            for report in (old, new)
        )
        self._held = {id(report): _held_in(report) for report in (old, new)}
        by_id, present = {x.id: x for x in reversed(before)}, {each.id for each in now}
        forwards, backwards = _candidates(before, now)
        for at, finding in enumerate(now):
            same = (each for each in backwards[at] if _fits(each, finding))
            self._sort_present(finding, by_id.get(finding.id) or next(same, None))
        for at, finding in enumerate(before):
            if finding.id not in present and not any(_fits(finding, x) for x in forwards[at]):
                (self.fixed if self._passed(finding, new) else self.not_rerun).append((finding, ""))

    def _passed(self, finding: Finding, report: Report) -> bool:
        fixed, cases = self._held[id(report)]
        return finding.id in fixed or not cases.isdisjoint(_cases_of(finding))

    def _sort_present(self, finding: Finding, earlier: Finding | None) -> None:
        if self._passed(finding, self._old) and (finding.met_in or not earlier):
            self.regressions.append((finding, "a case that meets it held in the old run"))
        elif earlier:
            remark = "" if earlier.id == finding.id else f"it was {earlier.id}"
            self.unchanged.append((finding, remark))
        elif self._old.releases and set(self._old.releases) <= set(finding.listed_for):
            self.unchanged.append((finding, "not met in the old run, but listed for its release"))
        else:
            self.new.append((finding, "no case of it held in the old run, which may have it too"))

    @cached_property
    def _shared(self) -> set[str]:
        return _played_in(self._old) & _played_in(self._new)

    @property
    def exit_status(self) -> int:
        if self.regressions or self.new:
            return 1
        return 2 if self._new.undecided or not self._shared else 0

    def _verdict(self) -> str:
        if self.regressions or self.new:
            return "REGRESSION" if self.regressions else "NEW FINDINGS"
        shared = plural(len(self._shared), "shared case")
        return "UNDECIDED" if self.exit_status else f"NO NEW FAILURE in {shared}"

    def _describe_shared(self) -> Iterator[str]:
        old, new = (plural(each.cases, "case") for each in (self._old, self._new))
        yield f"The old run played {old} and the new {new}. They shared {len(self._shared):,}."
        if both := len(self._shared.difference(self._old.held, self._new.held)):
            yield f"Of those, {both:,} failed in both, and the new run may have lost more in them."
        if both or len(self._shared) < self._new.cases:
            yield "To compare the losses of two builds in the same cases, use run --against."

    def __str__(self) -> str:
        lines = []
        for name, each in ("Old", self._old), ("New", self._new):
            releases = " to ".join(each.releases)
            lines.append(f"{name}: {each.system} {releases}, {describe_verdict(each)}")
            lines += [f"  {side}" for side in describe_sides(each)]
        lines += ["", *self._describe_shared()]
        groups = {
            "unchanged": self.unchanged,
            "not run again": self.not_rerun,
            "fixed": self.fixed,
            "new": self.new + self.regressions,
        }
        for name, group in groups.items():
            if group:
                lines.append("")
            for finding, remark in group:
                line = f"{name.upper()} {finding.id}: {headline(finding)}"
                lines.append(f"{line} ({remark})" if remark else line)
        if self.not_rerun:
            lines += [
                "",
                "A finding is fixed only if its case ran again and held: see run --recheck.",
            ]
        tally = ", ".join(f"{len(group)} {name}" for name, group in reversed(groups.items()))
        return printable("\n".join([*lines, "", f"{self._verdict()}: {tally}"]))


def _fits(old: Finding, new: Finding) -> bool:
    """Two seeds may shrink one fault to different cases, so the ledger's test applies too."""
    return bool(old.pattern and old.pattern.fits(new.facts))


def _candidates(
    before: list[Finding], now: list[Finding]
) -> tuple[list[Iterable[Finding]], list[Iterable[Finding]]]:
    """Returns for each finding of either run those of the other that could be the same.

    To try each pattern on each finding would take time that grows with the square of their number.
    So both are filed under the facts that a pattern requires, with their values.
    """
    required = [sorted(x.pattern.required_facts.items()) if x.pattern else None for x in before]
    keys = [None if each is None else tuple(each) for each in required]
    names = {tuple(name for name, _ in key) for key in keys if key is not None}
    old, new = (
        defaultdict[_Key | None, list[int]](list),
        defaultdict[_Key | None, list[Finding]](list),
    )
    for at, key in enumerate(keys):
        old[key].append(at)
    backwards: list[Iterable[Finding]] = []
    for finding in now:
        own = {tuple((x, facts.get(x)) for x in each) for each in names for facts in finding.facts}
        for key in own & old.keys():
            new[key].append(finding)
        backwards.append(map(before.__getitem__, heapq.merge(*(old[x] for x in own & old.keys()))))
    return [new[key] for key in keys], backwards


def _cases_of(finding: Finding) -> list[str]:
    """Returns the digests of the cases that met it. An old report has only its own case."""
    return finding.met_in or ([finding.case_data.digest()] if finding.case_data else [])


def _played_in(report: Report) -> set[str]:
    return set(report.held).union(*map(_cases_of, report.findings))


def _held_in(report: Report) -> tuple[set[str], set[str]]:
    """Returns the ids of its fixed findings, and the digests of the cases that held."""
    return {each.id for each in report.findings if each.status == "fixed"}, set(report.held)
