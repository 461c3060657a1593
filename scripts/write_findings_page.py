"""Rewrites docs/findings.md from the shipped ledger. A test fails when that page is stale."""

from collections.abc import Iterator
from pathlib import Path

from shardproof._cases.support import unsupported
from shardproof._core.capabilities import System
from shardproof._core.registry import all_systems
from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._findings.ledger import Entry, load_ledger

PAGE = Path(__file__).parents[1] / "docs" / "findings.md"
SEVERITIES = ("silent", "crash", "waste")
HEADING = """\
# Known findings

What each system and release gets right and wrong. `make docs` writes this page from the shipped
[ledger](ledger.md). **bug** means that the release has it, *holds* that the entry's case passes on
the release, and n/a that the release cannot run that case. A case that meets no entry here is
expected to restore exactly. `tox run -e reproductions` runs each entry's
[standalone script](reports.md#standalone-scripts).
"""


def page() -> str:
    ledger = load_ledger([LEDGER_FOLDER])
    ledger.sort(key=lambda entry: (SEVERITIES.index(entry.severity), entry.id))
    lines = [HEADING]
    for system in all_systems().values():
        lines += _table(system, [entry for entry in ledger if system.name in entry.systems])
    lines.append("## Causes and workarounds")
    for entry in sorted(ledger, key=lambda entry: entry.id):
        notes = {"Cause": entry.cause, "Workaround": entry.workaround, "Upstream": entry.upstream}
        lines += ["", f"### {entry.id}", ""]
        lines += [f"- {name}: {_plain(note)}" for name, note in notes.items() if note]
    return "\n".join(lines) + "\n"


def _table(system: System, entries: list[Entry]) -> Iterator[str]:
    releases = sorted(each.release for each in system.environments)
    yield f"## `{system.name}`\n"
    yield f"| Finding | What happens | Severity | {' | '.join(releases)} |"
    yield "|---" * (3 + len(releases)) + "|"
    for entry in entries:
        states = " | ".join(_state(entry, system, release) for release in releases)
        severity = entry.severity + ", intended" * entry.intended
        yield f"| [{entry.id}](#{entry.id}) | {_plain(entry.title)} | {severity} | {states} |"
    yield ""


def _state(entry: Entry, system: System, release: str) -> str:
    if release in entry.releases:
        return "**bug**"
    case = entry.case.model_copy(update={"system": system.name})
    return "n/a" if unsupported(case, system.capabilities.in_releases([release])) else "*holds*"


def _plain(text: str) -> str:
    return text.translate({ord(mark): f"\\{mark}" for mark in "*|<["})


if __name__ == "__main__":
    PAGE.write_text(page())
