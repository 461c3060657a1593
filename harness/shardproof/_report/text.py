"""Puts a report into words, for the terminal and for failure messages."""

import textwrap
from collections import Counter
from collections.abc import Iterator

from shardproof._check.difference import Difference
from shardproof._check.error_summary import error_summary
from shardproof._core.progress import printable
from shardproof._core.words import first_few, joined_with_and, plural
from shardproof._report.calls import describe_calls
from shardproof._report.library_coverage import describe_details, describe_share
from shardproof._report.report import (
    Doubt,
    Finding,
    PairCoverage,
    Report,
    category_of,
    fails_run,
    is_known_loss,
)
from shardproof._report.scripts.script import RESTORING_PYTHON
from shardproof._report.sides import (
    describe_compared,
    describe_regression,
    describe_sides,
    describe_unbuilt,
)
from shardproof._report.triggers import describe_trigger

_SHOWN_DIFFERENCES = 6
_SHOWN_LOSSES = 30
_SHOWN_CHOICES = 8
_SHOWN_IDS = 3
_LOG_LINES = 15
_ERROR_WIDTH = 600
_CATEGORIES = {
    "bug": "known bug",
    "limitation": "known limitation",
    "intended": "intended behaviour",
}
_WITH_A_BASE = {"new": "regression", "known": "on both sides", "fixed": "fixed"}
_TRIALS = {
    True: "It was run once, and showed the bug.",
    False: "It was run once, and did not show the bug.",
    None: "It has not been run.",
}


def describe_finding(report: Report, finding: Finding, verbose: bool = True) -> str:
    """Without `verbose`, it has one example, and no stack."""
    lines = []
    if fails_run(finding):
        lines = describe_differences(finding) if verbose else _in_short(finding)
    lines += describe_reach(finding)
    if finding.repeats:
        runs, failed = finding.repeats.runs, finding.repeats.failed
        lines.append(f"It failed in {failed} of {runs} plainly launched runs.")
    if finding.twin and not (finding.cause or report.base):
        lines.append(f"It looks like {finding.twin}, which no ledger excuses here.")
    if finding.cause and finding.status == "new":
        lines.append(finding.cause)
    if finding.workaround and finding.status != "fixed":
        lines.append(f"Workaround: {finding.workaround}")
    if not (finding.excused or report.strict):
        lines.append(why_not_excused(finding.id))
    if finding.exhibits.script_shows_bug is False:
        lines.append("A standalone script for it was run once, and did not show the bug.")
    if kept := finding.exhibits.checkpoint:
        lines += [f"The checkpoint is kept in {kept.path}. To resume from it:", f"  {kept.command}"]
    if finding.exhibits.rebuild:
        lines += ["To rebuild a state's folder, by its number:", f"  {finding.exhibits.rebuild}"]
    lines += ["To run it again:", f"  {finding.replay}"]
    return _block(f"{status_of(report, finding).upper()} {finding.id}: {headline(finding)}", lines)


def status_of(report: Report, finding: Finding) -> str:
    return _WITH_A_BASE[finding.status] if report.base else finding.status


def why_not_excused(name: str) -> str:
    return (
        "The shipped ledger excuses it only in cases that shardproof draws. "
        f"If you can live with it, run: shardproof accept {name}"
    )


def headline(finding: Finding) -> str:
    sentence = finding.summary or finding.title
    # A ledger's title is as its author wrote it, and may start with a name such as load_model.
    return sentence[:1].upper() + sentence[1:] if finding.status == "new" else sentence


def story_of(finding: Finding) -> str:
    """Says what led to a case's finding. That of a user's command says so in its own words."""
    return finding.differences[0].story if finding.case and finding.differences else ""


def describe_reach(finding: Finding) -> list[str]:
    """Says when a new finding happens, as far as shrinking has shown, and what a base does then."""
    lines = describe_regression(finding)
    if finding.shrunk and finding.pattern:
        lines.append(describe_trigger(finding.pattern.trigger))
    if count := len(finding.grouped):
        others = plural(count, "other failure")
        lines.append(f"Shrinking was cut short, so it also stands for {others} of the same look.")
    return lines


def notes_of(finding: Finding) -> dict[str, str]:
    notes = {
        "Cause": finding.cause,
        "At fault": finding.function,
        "Workaround": finding.workaround,
        "Upstream": finding.upstream,
    }
    return {name: note for name, note in notes.items() if note}


def describe_set_up(finding: Finding) -> str:
    if not (needs := finding.exhibits.set_up):
        return ""
    trial = _TRIALS[finding.exhibits.script_shows_bug]
    return f"Beside the tested packages, the script needs {'; '.join(needs)}. {trial}"


def describe_differences(finding: Finding) -> list[str]:
    """Each difference of a user's own command is a loss of its own, so more of those are shown."""
    most = _SHOWN_DIFFERENCES if finding.case else _SHOWN_LOSSES
    lines, told = [], ""
    for each in finding.differences[:most]:
        if finding.case and each.story != told:
            lines.append(told := each.story)
        lines += _difference_lines(each)
    return lines + _count_hidden(finding.differences[most:])


def script_command(finding: Finding) -> str:
    command = f"python {finding.id}.py"
    is_upgrade = RESTORING_PYTHON in (finding.exhibits.script or "")
    return f"{command} {RESTORING_PYTHON}" if is_upgrade else command


def describe_doubt(doubt: Doubt) -> str:
    headline, *details = doubt.reason.strip().split("\n")
    times = f" ({doubt.seen} times)" if doubt.seen > 1 else ""
    return _block(f"UNDECIDED{times}: {headline}", [*details, *filter(None, [doubt.replay])])


def describe_coverage(report: Report) -> str:
    lines = [f"versions: {describe_versions(report.versions)}"]
    if report.base:
        lines.append(f"versions of BASE: {describe_versions(report.base.versions)}")
    if report.restore_versions:
        versions = describe_versions(report.restore_versions)
        lines.append(f"restored in {report.restore_environment}: {versions}")
    lines += [f"compatibility shim: {shim}" for shim in report.shims]
    lines += [f"seed: {report.seed}", f"launch: {report.launch}", f"jobs: {report.jobs}"]
    counts = {"suites": {suite.name: suite.cases for suite in report.suites}, **report.coverage}
    for topic, values in counts.items():
        listed = ", ".join(f"{value} ({count:,})" for value, count in values.items())
        lines.append(f"{topic.replace('_', ' ')}: {listed or 'none'}")
    lines += [f"pairs of choices: {describe_pairs(report.pairs)}"] if report.pairs else []
    lines += [f"not covered: {gap}" for gap in describe_gaps(report)]
    lines += [f"not applicable: {what}" for what in report.not_applicable]
    return _block(f"Covered, for {report.system} in {report.environment}:", lines)


def describe_pairs(pairs: PairCoverage) -> str:
    words = f"{pairs.drawn:,} drawn, {pairs.played:,} played, {pairs.held:,} held"
    if pairs.held_ever > pairs.held:
        words += f" ({pairs.held_ever:,} with earlier runs)"
    words += f", {pairs.unreached:,} never reached"
    if choices := pairs.unreached_choices:
        words += f", among them all with {first_few(choices, _SHOWN_CHOICES, '; ')}"
    return words


def describe_gaps(report: Report) -> list[str]:
    gaps = report.not_covered.items()
    return [f"{topic.replace('_', ' ')} {', '.join(values)}" for topic, values in gaps]


def describe_comparisons(report: Report) -> list[str]:
    lines = []
    for what, count in report.comparisons.items():
        skipped = [f"{number:,} skipped because {why}" for why, number in count.skipped.items()]
        lines.append(
            ", ".join([f"{what}: {count.planned:,} planned", f"{count.made:,} made", *skipped])
        )
    return lines


def describe_unreached(report: Report) -> list[str]:
    return [f"{topic}: {'; '.join(items)}" for topic, items in report.not_reached.items()]


def describe_added_time(report: Report) -> str:
    """Says what came on top of the budget, and is empty if nothing did."""
    added = [f"{seconds:.0f} s for {purpose}" for purpose, seconds in report.added_seconds.items()]
    if not added or report.budget is None:
        return ""
    return f"On top of the budget of {report.budget:g} s came {', and '.join(added)}."


def count_findings(report: Report) -> str:
    """Leaves out the kinds of which there is none."""
    statuses = Counter(each.status for each in report.findings)
    known = Counter(category_of(each) for each in report.findings if each.status == "known")
    if report.base:
        counts = {plural(statuses["new"], "regression"): statuses["new"]}
        counts[f"{statuses['known']} on both sides"] = statuses["known"]
    else:
        counts = {plural(statuses["new"], "new finding"): statuses["new"]}
        counts |= {plural(known[x], noun): known[x] for x, noun in _CATEGORIES.items()}
    counts[f"{statuses['fixed']} fixed"] = statuses["fixed"]
    return ", ".join(filter(counts.get, counts))


def describe_known_harm(report: Report) -> str:
    """Says what the known findings did, as in "2 known bugs and 1 known limitation lost data"."""
    known = [each for each in report.findings if each.status == "known"]
    losses = list(filter(is_known_loss, known))
    categories = Counter(map(category_of, losses or known))
    counts = [plural(categories[x], noun) for x, noun in _CATEGORIES.items() if categories[x]]
    subject = joined_with_and(counts)
    return f"{subject} {'lost data' if losses else 'caused a crash, a hang or leftover files'}"


def verdict_in_words(report: Report) -> str:
    if report.base and any(each.status == "new" for each in report.findings):
        return "REGRESSION"
    if report.base and report.verdict == "holds":
        losses = plural(report.known_losses, "finding")
        both = f", but both sides lost data in {losses}" if report.known_losses else ""
        return f"NO REGRESSION{' in what needs no build' if describe_unbuilt(report) else ''}{both}"
    if report.shown_verdict == "nothing-new":
        return f"NOTHING NEW, but {describe_known_harm(report)}"
    return report.verdict.upper()


def describe_verdict(report: Report) -> str:
    undecided = f"{len(report.undecided)} undecided" if report.undecided else ""
    played = f"{plural(report.cases, 'case')} in {report.seconds:.0f} s"
    counts = "; ".join(filter(None, [played, count_findings(report), undecided]))
    return f"{verdict_in_words(report)}: {counts}"


def is_news(report: Report, finding: Finding) -> bool:
    """A fix is what a run with a base is for, as much as a regression is."""
    is_fix = finding.status == "fixed" or finding.is_partly_fixed
    return fails_run(finding) or bool(report.base and is_fix)


def describe_report(report: Report, verbose: bool) -> str:
    # The most urgent comes last, where the eye lands in a terminal.
    shown = [each for each in report.findings if verbose or is_news(report, each)]
    blocks = [describe_coverage(report)] if verbose else []
    blocks += [describe_finding(report, finding, verbose) for finding in reversed(shown)]
    blocks += map(describe_doubt, report.undecided)
    if verbose:
        if code := report.library_code:
            blocks.append(_block(describe_share(code), describe_details(code)))
        if report.comparisons:
            blocks.append(_block("Comparisons:", describe_comparisons(report)))
        if unreached := describe_unreached(report):
            blocks.append(_block("Not reached:", unreached))
    else:
        blocks.append("\n".join(_the_rest(report, shown)))
    is_plain = not (verbose or report.base or (report.build and report.build.overlay))
    sides = [] if is_plain else [*describe_sides(report), *describe_compared(report)]
    blocks += [printable("\n".join(sides)), printable(describe_unbuilt(report))]
    blocks += [describe_added_time(report), describe_verdict(report)]
    return "\n\n".join(filter(None, blocks))


def describe_versions(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def _the_rest(report: Report, shown: list[Finding]) -> Iterator[str]:
    """Gives a line for each kind of thing that only --verbose shows in full."""
    for status in "known", "fixed":
        ids = [each.id for each in report.findings if each.status == status and each not in shown]
        if ids:
            name = _WITH_A_BASE[status] if report.base else status
            yield f"{name.capitalize()}: {first_few(ids, _SHOWN_IDS)}"
    counts = report.comparisons.values()
    skipped = sum(sum(each.skipped.values()) for each in counts)
    yield (
        f"Seed {report.seed}: {plural(sum(each.made for each in counts), 'comparison')} made, "
        f"{skipped:,} skipped. --verbose says what was and was not covered."
    )
    if report.library_code:
        yield printable(describe_share(report.library_code))
    if suites := report.not_reached.get("suites"):
        yield printable(f"Suites that were not reached: {', '.join(suites)}")


def _in_short(finding: Finding) -> list[str]:
    differences, lines = finding.differences, list(filter(None, [story_of(finding)]))
    for each in differences[:_SHOWN_DIFFERENCES]:
        if each.kind in ("crash", "hang") and (calls := describe_calls(each.log or "")):
            error = textwrap.shorten(error_summary(each.error or ""), _ERROR_WIDTH)
            # The title says which rank failed, and may have only the start of the error.
            lines += [each.title] if error in each.title else [each.title, f"The error: {error}"]
            lines += [f"The call: {call}" for call in calls]
        elif each.part:
            lines.append(each.title)
        else:
            lines += _difference_lines(each)
    lines += _count_hidden(differences[_SHOWN_DIFFERENCES:])
    return lines + [f"For example, {x}." for each in differences[:1] for x in each.examples[:1]]


def _count_hidden(hidden: list[Difference]) -> list[str]:
    return [f"... and {len(hidden)} more in report.json"] if hidden else []


def _difference_lines(difference: Difference) -> Iterator[str]:
    yield difference.title
    for example in difference.examples:
        yield f"  {example}"
    if difference.log:
        yield "\n".join(f"  | {line}" for line in _abridge(difference.log.strip().splitlines()))


def _abridge(lines: list[str]) -> list[str]:
    """Keeps both ends: a traceback has its cause last, and a dump of a hung stack has it first."""
    if len(lines) <= 2 * _LOG_LINES:
        return lines
    return [*lines[:_LOG_LINES], "... (the rest is in report.json)", *lines[-_LOG_LINES:]]


def _block(headline: str, lines: list[str]) -> str:
    return printable("\n".join([headline, *(textwrap.indent(line, "  ") for line in lines)]))
