"""Judges a stored history again, with today's suite and ledger, and with no ranks."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shardproof._config.settings import make_settings
from shardproof._core.errors import UsageError
from shardproof._ledger.catalogue import Catalogue
from shardproof._ledger.ledger import load_ledger
from shardproof._play.cluster import StoredCluster
from shardproof._play.stored_history import read_history
from shardproof._report.findings import FindingsCollector, Occurrence, by_entry, verdict_of
from shardproof._report.report import Report, is_known_loss
from shardproof._search.outcome import examine


def judge_again(path: Path, flags: Mapping[str, Any]) -> Report:
    heading, history = read_history(path)
    settings = make_settings(flags, path, stored_case=heading.case)
    system, case = settings.system, settings.case
    assert case
    if not (heading.versions and all(system.package in each for each in heading.versions)):
        raise UsageError(f"{path} does not say which release of {system.package} it was played on")
    releases = [each[system.package] for each in heading.versions]
    capabilities = system.capabilities.in_releases(releases)
    shipped, accepted = (
        [entry for entry in load_ledger(folders, system) if system.name in entry.systems]
        for folders in (filter(None, [settings.shipped_ledger]), settings.own_ledgers)
    )
    catalogue = Catalogue(
        shipped, system, capabilities, heading.versions, {}, accepted, settings.strict
    )
    cluster = StoredCluster(history, capabilities)
    outcome = examine(settings.suites[case.suite], case, cluster, catalogue)

    collector = FindingsCollector(lambda *_: f"shardproof judge {shlex.quote(str(path))} --verbose")
    for entry, differences in by_entry(outcome.known):
        occurrence = Occurrence(case.suite, differences, is_drawn=heading.drawn)
        collector.add_known(entry, occurrence, catalogue.excuses(entry, heading.drawn))
    for part in outcome.by_step():
        name, _ = catalogue.add(case, part.new)
        collector.add_new(name, Occurrence(case.suite, part.new, is_drawn=heading.drawn))
    if doubt := outcome.undecided or (
        not collector.findings and outcome.comparisons.why_inconclusive
    ):
        collector.add_doubt(doubt, suite=case.suite)
    findings, doubts = collector.findings, collector.doubts
    return settings.empty_report().model_copy(
        update={
            "verdict": verdict_of(findings, doubts),
            "releases": releases,
            "strict": settings.strict,
            "cases": 1,
            "findings": findings,
            "known_losses": sum(map(is_known_loss, findings)),
            "undecided": doubts,
        }
    )
