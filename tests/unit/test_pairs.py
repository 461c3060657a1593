"""Pairwise coverage, the file that keeps it, and steering away from known findings."""

import json
from itertools import islice

import pytest

from shardproof._cases.case import Table
from shardproof._cases.choices import pairs_of
from shardproof._cases.strategies.novelty import Novelty
from shardproof._cases.strategies.space import Space
from shardproof._config.suites import shipped_suite
from shardproof._core.registry import all_systems
from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._ledger.forecast import Forecast
from shardproof._ledger.ledger import load_ledger
from shardproof._search.mix import Source
from support import assert_refused, make_case

CAPABILITIES = all_systems()["tfra-horovod"].capabilities
LEDGER = [x for x in load_ledger([LEDGER_FOLDER]) if "tfra-horovod" in x.systems]
FORECAST = Forecast([each for each in LEDGER if "0.8.1" in each.releases], CAPABILITIES)
SHORT = ["--seed", 1, "--suite", "chain", "--max-ranks", 1, "--examples", 1, "--coverage", "c.json"]


def test_the_choices_of_two_tables_do_not_count_as_a_pair():
    tables = [Table(name="a.b", dim=2), Table(name="c", dim=70, dtype="float16")]
    pairs = pairs_of(make_case(keys={"c": [1]}, tables=tables))
    assert {"dim 65+ & rows float16", "name has '.' & ranks 2 to 3"} <= pairs
    assert "name has '.' & rows float16" not in pairs


def test_a_coverage_file_makes_each_run_explore_and_keeps_a_seed_repeatable(toy):
    file = toy.folder / "c.json"
    first = toy.run("run", *SHORT).report
    stored = file.read_bytes()
    second = toy.run("run", *SHORT).report
    assert json.loads(file.read_text())["explored"]["toy 1.0"]["runs"] == 2
    file.write_bytes(stored)
    assert toy.run("run", *SHORT).report["held"] == second["held"] != first["held"]
    assert first["pairs"]["held_ever"] == first["pairs"]["held"] < second["pairs"]["held_ever"]
    assert first["pairs"]["unreached"] == first["pairs"]["drawn"] - first["pairs"]["played"] > 0


def test_pairs_of_a_failing_case_are_not_stored_as_having_held(toy):
    result = toy.run("run", *SHORT, "--shrink-budget", 0, "--fail-fast", TOY_FAULT="raises")
    assert result.report["pairs"]["played"] > result.report["pairs"]["held"] == 0
    assert not any(
        json.loads((toy.folder / "c.json").read_text())["explored"]["toy 1.0"]["held"].values()
    )


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "is not JSON"), ('{"format": 2}', "needs a later shardproof")]
)
def test_a_bad_coverage_file_is_refused_and_kept(toy, text, cause):
    (toy.folder / "c.json").write_text(text)
    assert_refused(toy.run("run", *SHORT), cause)
    assert (toy.folder / "c.json").read_text() == text


@pytest.mark.parametrize(
    ("case", "is_known"),
    [
        (make_case(keys={"ids[0]": [1]}), True),
        (make_case([2, 1], options={"handing": "lists"}), True),
        (make_case([1, 2], options={"handing": "lists"}), False),
        (make_case(), False),
    ],
)
def test_a_known_finding_is_forecast_from_the_case_alone(case, is_known):
    assert FORECAST.meets_known(case) == is_known


def test_a_small_share_of_cases_is_expected_to_meet_a_known_finding():
    space = Space("tfra-horovod", CAPABILITIES, "chain", 4)
    novelty = Novelty(CAPABILITIES, meets_known=FORECAST.meets_known)
    cases = islice(Source(space, shipped_suite("chain"), 1, novelty).at_random(None).cases, 16)
    assert 1 <= sum(map(FORECAST.meets_known, cases)) <= 4


def test_many_ranks_are_visited_with_tiny_models():
    space = Space("tfra-horovod", CAPABILITIES, "round-trip", 16)
    source = Source(space, shipped_suite("round-trip"), 1, Novelty(CAPABILITIES))
    cases = list(source.with_many_ranks(6).cases)
    assert min(max(case.rank_counts) for case in cases) > 8
    assert 16 in {count for case in cases for count in case.rank_counts}
    assert max(table.dim for case in cases for table in case.model.tables) <= 3
