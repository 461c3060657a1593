"""Makes the reference of known findings from the shipped ledger."""

from collections import Counter
from collections.abc import Iterator

from shardproof._cases.support import unsupported
from shardproof._core.capabilities import System
from shardproof._core.registry import all_systems
from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._ledger.ledger import LedgerEntry, load_ledger

CATEGORIES = ("bug", "limitation", "intended")
SEVERITIES = ("silent", "crash", "waste")
HEADING = """\
# Known findings

The shipped [ledger](../guides/ledger.md) has {bug} bugs, {limitation} limitations and
{intended} intended behaviours. Those [categories](../guides/ledger.md#categories) are
model-labelled.

In the tables, **yes** means that the release has the finding, *holds* that the entry's case passes
on the release, and n/a that the release cannot run that case. A case that meets no entry here is
expected to restore exactly.
"""
OF_COMMANDS = """\
## In whole training jobs

These show only in a job's own training loop, or in a way of saving that no system draws. They have
no case, and excuse nothing. `check-resume` may name one as the likely cause of a finding.

| Finding | What happens | Category | Severity | Seen in |
|---|---|---|---|---|"""


def page() -> str:
    ledger = load_ledger([LEDGER_FOLDER])
    ledger.sort(key=lambda x: (CATEGORIES.index(x.category), SEVERITIES.index(x.severity), x.id))
    lines = [HEADING.format_map(Counter(entry.category for entry in ledger))]
    for system in all_systems().values():
        lines += _table(system, [entry for entry in ledger if system.name in entry.systems])
    lines += _table_of_commands([entry for entry in ledger if not entry.case])
    lines.append("## Causes and workarounds")
    for entry in sorted(ledger, key=lambda entry: entry.id):
        notes = {"Cause": entry.cause, "At fault": entry.function, "Workaround": entry.workaround}
        notes["Upstream"] = entry.upstream or "No report was found."
        why = f"{_plain(entry.basis or '')} ([source]({entry.source}))"
        lines += ["", f"### {entry.id}", "", f"- {entry.category.capitalize()}: {why}"]
        lines += [f"- {name}: {_plain(note)}" for name, note in notes.items() if note]
    return "\n".join(lines) + "\n"


def _table(system: System, entries: list[LedgerEntry]) -> Iterator[str]:
    releases = sorted(each.release for each in system.environments)
    yield f"## `{system.name}`\n"
    yield f"| Finding | What happens | Category | Severity | {' | '.join(releases)} |"
    yield "|---" * (4 + len(releases)) + "|"
    for entry in entries:
        yield _row(entry, " | ".join(_state(entry, system, release) for release in releases))
    yield ""


def _table_of_commands(entries: list[LedgerEntry]) -> list[str]:
    return [OF_COMMANDS, *(_row(entry, ", ".join(entry.releases)) for entry in entries), ""]


def _row(entry: LedgerEntry, releases: str) -> str:
    kind = f"{entry.category} | {entry.severity}"
    return f"| [{entry.id}](#{entry.id}) | {_plain(entry.title)} | {kind} | {releases} |"


def _state(entry: LedgerEntry, system: System, release: str) -> str:
    if release in entry.releases:
        return "**yes**"
    assert entry.case
    case = entry.case.model_copy(update={"system": system.name})
    return "n/a" if unsupported(case, system.capabilities.in_releases([release])) else "*holds*"


def _plain(text: str) -> str:
    return text.translate({ord(mark): f"\\{mark}" for mark in "*|<["})
