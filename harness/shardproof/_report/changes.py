"""Says what is new, fixed and unchanged between two runs."""

import heapq
from collections import defaultdict
from collections.abc import Iterable

from shardproof._core.errors import UsageError
from shardproof._core.progress import printable
from shardproof._ledger.facts import Fact
from shardproof._report.report import Finding, Report
from shardproof._report.text import describe_verdict

_Key = tuple[tuple[str, Fact], ...]


class RunChanges:
    def __init__(self, old: Report, new: Report) -> None:
        if old.system != new.system:
            systems = printable(f"{old.system} and the other {new.system}")
            raise UsageError(f"one run tested {systems}: give both the same --system")
        self._old, self._new = old, new
        self.regressions: list[tuple[Finding, str]] = []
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
        return finding.id in fixed or bool(
            finding.case_data and finding.case_data.digest() in cases
        )

    def _sort_present(self, finding: Finding, earlier: Finding | None) -> None:
        if earlier:
            remark = "" if earlier.id == finding.id else f"it was {earlier.id}"
            self.unchanged.append((finding, remark))
        elif self._passed(finding, self._old):
            self.regressions.append((finding, "its case passed in the old run"))
        elif self._old.releases and set(self._old.releases) <= set(finding.listed_for):
            self.unchanged.append((finding, "not met in the old run, but listed for its release"))
        else:
            self.regressions.append((finding, "not met in the old run"))

    @property
    def exit_status(self) -> int:
        return 1 if self.regressions else 2 if self._new.undecided else 0

    def __str__(self) -> str:
        lines = [
            f"{name}: {each.system} {' to '.join(each.releases)}, {describe_verdict(each)}"
            for name, each in [("Old", self._old), ("New", self._new)]
        ]
        groups = {
            "unchanged": self.unchanged,
            "not run again": self.not_rerun,
            "fixed": self.fixed,
            "new": self.regressions,
        }
        for name, group in groups.items():
            if group:
                lines.append("")
            for finding, remark in group:
                line = f"{name.upper()} {finding.id}: {finding.title}"
                lines.append(f"{line} ({remark})" if remark else line)
        if self.not_rerun:
            lines += [
                "",
                "A finding is fixed only if its case ran again and held: see run --recheck.",
            ]
        verdict = ["NO REGRESSION", "REGRESSION", "UNDECIDED"][self.exit_status]
        tally = ", ".join(f"{len(group)} {name}" for name, group in reversed(groups.items()))
        return printable("\n".join([*lines, "", f"{verdict}: {tally}"]))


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


def _held_in(report: Report) -> tuple[set[str], set[str]]:
    """Returns the ids of its fixed findings, and the digests of the cases that held."""
    return {each.id for each in report.findings if each.status == "fixed"}, set(report.held)
