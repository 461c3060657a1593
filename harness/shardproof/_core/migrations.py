"""Brings the files that earlier releases stored up to date, so that the models know only today's.

A migration takes the fields of a file as they were parsed, and returns them as this release would
write them. All files so far have format 1, so a migration goes by the fields that are there, and
changes nothing in a current file. It passes over whatever is malformed, which the model then
refuses with the place of the mistake.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from shardproof._core.json_files import Fields, fold_names, read_fields

# It is given a pattern and some differences, and returns the pattern narrowed to them.
Narrowing = Callable[[Any, Any], Any]


def migrate_entry(entry: Fields) -> Fields:
    return _with_category(entry)


def migrate_report(report: Fields, folder: Path, narrow: Narrowing) -> Fields:
    """`folder` holds the report. The ledger lies above this package, so `narrow` is passed in."""
    if not isinstance(report.get("findings"), list):
        return report
    findings = []
    for finding in map(fold_names, report["findings"]):
        if isinstance(finding, dict):
            finding = _with_category(finding)
            finding = _with_case(finding, folder)
            finding = _with_narrow_pattern(finding, narrow)
            finding = _with_excuse(finding, is_strict=report.get("strict") is True)
        findings.append(finding)
    return {**report, "findings": findings}


def migrate_snapshot(fields: list[Any], digest_of: Callable[[str, Any], int]) -> list[Any]:
    """Takes a snapshot in a save phase: its rank count, its parts, and the roles that it lists.

    One without the last has no state of the role "other". If every rank held all of a table, it
    has the table's digest as that was computed then, so `digest_of` computes it from the rows anew.
    """
    if len(fields) > 2:
        return fields
    ranks, parts = fields
    tables = {
        f"a digest of each rank's copy of {name} {slot or ''}".strip(): (dtype, rows)
        for (role, name, slot), dtype, rows in parts
        if role in ("table", "slot")
    }
    for (_, name, _), _, copies in parts:
        if name in tables:
            digest = digest_of(*tables[name]).to_bytes(8, "little")
            copies[None] = [(rank, digest) for rank, _ in copies[None]]
    return [ranks, parts, ["table", "slot", "weight", "dense-slot", "counter", "hyperparameter"]]


def _with_category(fields: Fields) -> Fields:
    """Before there were categories, the flag `intended` told intended behaviour from a bug."""
    current = {name: value for name, value in fields.items() if name != "intended"}
    if fields.get("intended") is True and fields.get("category") is None:
        current["category"] = "intended"
    return current


def _with_case(finding: Fields, folder: Path) -> Fields:
    """A finding's case was once kept only in a file beside the report."""
    name = str(finding.get("id")).strip().lower()
    if finding.get("case_data") or not re.fullmatch(r"[a-z0-9.-]{1,100}", name):
        return finding
    path = folder / "cases" / f"{name}.json"
    return {**finding, "case_data": read_fields(path, "case")} if path.is_file() else finding


def _with_narrow_pattern(finding: Fields, narrow: Narrowing) -> Fields:
    """A finding that lacks the pattern for `accept` has only its own differences to go by."""
    if finding.get("pattern") and not finding.get("narrow_pattern"):
        with suppress(ValidationError):
            narrowed = narrow(finding["pattern"], finding.get("differences", []))
            return {**finding, "narrow_pattern": narrowed}
    return finding


def _with_excuse(finding: Fields, is_strict: bool) -> Fields:
    """A strict run excuses no known finding, which its report once left unsaid."""
    is_known = finding.get("status") == "known"
    return {**finding, "excused": False} if is_strict and is_known else finding
