"""Says what is new, fixed and unchanged between two runs."""

from shardproof._core.errors import UsageError
from shardproof._core.progress import printable
from shardproof._report.report import Finding, Report
from shardproof._report.text import describe_verdict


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
        for finding in now:
            self._sort_present(finding, [each for each in before if _is_same(each, finding)])
        for finding in before:
            if not any(_is_same(finding, each) for each in now):
                (self.fixed if _passed(finding, new) else self.not_rerun).append((finding, ""))

    def _sort_present(self, finding: Finding, earlier: list[Finding]) -> None:
        if earlier:
            same_id = any(each.id == finding.id for each in earlier)
            self.unchanged.append((finding, "" if same_id else f"it was {earlier[0].id}"))
        elif _passed(finding, self._old):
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


def _is_same(old: Finding, new: Finding) -> bool:
    """Two seeds may shrink one fault to different cases, so the ledger's test applies too."""
    return old.id == new.id or bool(old.pattern and old.pattern.fits(new.facts))


def _passed(finding: Finding, report: Report) -> bool:
    if any(each.id == finding.id and each.status == "fixed" for each in report.findings):
        return True
    return bool(finding.case_data and finding.case_data.digest() in report.held)
