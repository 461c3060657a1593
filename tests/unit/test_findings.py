"""The collector of findings and doubts serves failures that have no case, too."""

from shardproof._check.difference import Difference
from shardproof._ledger.ledger import LedgerEntry
from shardproof._play.location import Location
from shardproof._report.findings import (
    FindingsCollector,
    Occurrence,
    by_entry,
    sort_by_ledger,
    verdict_of,
)
from support import TOY_ENTRY, make_case

ENTRY = LedgerEntry.model_validate(TOY_ENTRY)
LOST, CRASH = (
    Difference(kind=kind, setting=Location(step="restore", saved_ranks=1), problem=kind)
    for kind in ("missing-rows", "crash")
)


def verdict(collector):
    return verdict_of(collector.findings, collector.doubts)


def test_failures_without_a_case_are_sorted_counted_and_judged():
    collector = FindingsCollector(lambda suite, path: f"again {suite}{path}")
    known, new = sort_by_ledger([LOST, CRASH], lambda each: [ENTRY] if each is LOST else [])
    for entry, differences in 2 * by_entry(known):
        collector.add_known(entry, Occurrence("resume", differences), is_excused=True)
    assert verdict(collector) == "holds"
    collector.add_doubt("the disk is full\nof this", suite="resume")
    collector.add_doubt("the disk is full\nof that", suite="resume")
    assert (verdict(collector), [each.seen for each in collector.doubts]) == ("undecided", [2])
    collector.add_new("dies", Occurrence("resume", new), title="The job dies")
    assert verdict(collector) == "broken"
    assert [(x.status, x.title, x.severity, x.seen, x.replay) for x in collector.findings] == [
        ("new", "The job dies", "crash", 1, "again resume"),
        ("known", ENTRY.title, "silent", 2, "again resume"),
    ]


def test_a_finding_that_replaces_another_takes_over_its_count_and_its_repeats():
    collector = FindingsCollector(lambda *_: "")
    for name in "large", "small":
        collector.add_new(name, Occurrence("round-trip", [LOST], make_case()))
    collector.count_repeat("large")
    collector.replace("large", by="small")
    collector.count_repeat("large")
    (finding,) = collector.findings
    assert (finding.id, finding.seen, len(finding.grouped)) == ("small", 4, 1)
