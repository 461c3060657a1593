from pathlib import Path

from shardproof._findings.ledger import load_ledger
from shardproof._shipped import LEDGER_FOLDER


def test_the_table_of_known_findings_matches_the_ledger():
    page = (Path(__file__).parents[2] / "docs" / "findings.md").read_text()
    rows = {line for line in page.splitlines() if line.startswith("| `")}
    assert rows == {
        f"| `{entry.id}` | {', '.join(entry.releases)} "
        f"| {entry.severity}{', intended' * entry.intended} | {entry.title} |"
        for entry in load_ledger([LEDGER_FOLDER])
    }
