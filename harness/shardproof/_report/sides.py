"""Puts into words which builds a run tested, and how a candidate was compared with its base."""

from shardproof._check.difference import Difference, InBase
from shardproof._core.words import first_few, plural
from shardproof._processes.builds import Build
from shardproof._report.library_coverage import describe_changed_lines
from shardproof._report.report import Finding, Report

_SHORT_COMMIT = 12
_SHOWN_MODULES = 3
_IN_BASE: dict[InBase, str] = {
    "right": "BASE does not lose this.",
    "other-value": "BASE gets this wrong too, but in another way.",
    "fails": "BASE fails at this step with an error or a hang.",
    "unlike": "BASE does not lose this, though the case takes another course there.",
    "unreached": "BASE does not reach this step.",
}


def sides_of(report: Report) -> list[tuple[str, str, Build]]:
    """Returns the role, the environment and the build of each. Old reports record none."""
    if report.base:
        sides = [
            ("Candidate", report.environment, report.build),
            ("BASE", report.base.environment, report.base.build),
        ]
    else:
        sides = [
            ("Saved by" if report.restore_build else "Tested", report.environment, report.build),
            ("Restored by", str(report.restore_environment), report.restore_build),
        ]
    return [(role, environment, build) for role, environment, build in sides if build]


def describe_sides(report: Report) -> list[str]:
    return [
        f"{role}: {describe_build(build)}, {describe_place(build, environment)}"
        for role, environment, build in sides_of(report)
    ]


def describe_build(build: Build) -> str:
    return f"version {build.version}, commit {describe_commit(build)}, files {build.hash}"


def describe_commit(build: Build) -> str:
    if not build.commit:
        return "not recorded"
    return build.commit[:_SHORT_COMMIT] + (" with uncommitted changes" if build.has_edits else "")


def describe_place(build: Build, environment: str) -> str:
    if not build.overlay:
        return f"in {environment}"
    names = [each.rpartition("/")[2] for each in build.changed]
    listed = f" ({first_few(names, _SHOWN_MODULES)})" if names else ""
    return f"{build.overlay} on {environment}, changing {plural(len(names), 'module')}{listed}"


def describe_unbuilt(report: Report) -> str:
    """Says which of an overlay's code was not tested, and is empty if all was."""
    return (report.build and report.build.unbuilt) or ""


def describe_compared(report: Report) -> list[str]:
    """Says how a run with --against used its base."""
    if not (base := report.base):
        return []
    upgrades = sum(each.cases for each in report.suites if each.name == "upgrade")
    lines = [
        f"The candidate played {plural(report.cases, 'case')}, and BASE played {base.cases:,} of "
        "them: those that did not hold, and those of known findings.",
        f"The candidate restored checkpoints that BASE wrote in {plural(upgrades, 'case')}.",
    ]
    if base.races:
        lines.append(
            f"In {plural(base.races, 'case')} the candidate seemed worse at first. Both sides were "
            "played again, which showed a race that both have."
        )
    changed_modules = len(report.build.changed) if report.build else 0
    return lines + describe_changed_lines(report.library_code, changed_modules)


def describe_regression(finding: Finding) -> list[str]:
    """Says what the base does in a regression's case, and how often the two were played."""
    lines = list(dict.fromkeys(filter(None, map(_in_base, finding.differences))))
    if plays := finding.plays:
        lines.append(
            f"To rule out a race, each side played a case of it {plays.runs} times. "
            f"The candidate did worse than BASE ever did in {plays.failed} of them."
        )
    if finding.is_partly_fixed:
        lines.append("Its ledger case is fixed, but other cases still meet it.")
    return lines


def _in_base(difference: Difference) -> str | None:
    return difference.in_base and _IN_BASE[difference.in_base]
