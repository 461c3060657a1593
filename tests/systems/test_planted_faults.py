"""Faults planted in the real libraries. Each test's id names the environment that it needs."""

import pytest

from planted import new_titles, outcome_with_fault
from shardproof._cases.case import Table
from shardproof._cases.steps import Restore, Save
from shardproof._core.registry import all_systems
from support import make_case, make_history, shell_with_faults


@pytest.fixture
def shell(tmp_path):
    return shell_with_faults(tmp_path)


one_fault_of_each_system = pytest.mark.parametrize(
    ("environment", "system", "fault", "kind", "words"),
    [
        ("elasticdl-0.2", "elasticdl", "elasticdl.lost_row", "missing-rows", "table 'a'"),
        ("tf-2.15", "tf-saver", "saver.slot_starts_afresh", "changed-bits", "slot '"),
        ("tf-2.22", "tf-ps", "ps.boundary_row_repeats", "changed-bits", "1 of "),
        ("transformers-4.54", "transformers", "transformers.lost_weight", "changed-bits", "weight"),
        ("torchrec-1.8", "torchrec", "torchrec.flipped_slot", "changed-bits", "slot '"),
        ("keras-3.16", "keras", "keras.wrong_slot", "changed-bits", "slot '"),
        ("torch-2.13", "torch", "torch.flipped_row", "changed-bits", "table '"),
        ("orbax-0.12", "orbax", "orbax.zeroed_shard", "changed-bits", "slot '"),
    ],
)


@one_fault_of_each_system
def test_the_checks_catch_the_fault(tmp_path, environment, system, fault, kind, words):
    offers = all_systems()[system].capabilities
    tables = [Table(name="a", dim=4, rows=12 if offers.fixed_size else None)]
    optimizer = "adagrad" if "adagrad" in offers.optimizers else next(iter(offers.optimizers))
    ranks = [min(count, offers.most_ranks) for count in (2, 3)]
    case = make_case(
        ranks, {"a": list(range(12))}, system=system, tables=tables, optimizer=optimizer
    )
    first = outcome_with_fault(tmp_path, case, fault, env=environment).new[0]
    assert (first.kind, words in first.title) == (kind, True), first


@pytest.mark.extended
@one_fault_of_each_system
def test_the_search_catches_the_fault(shell, environment, system, fault, kind, words):
    flags = ["--env", environment, "--seed", 1, "--quick", "--fail-fast", "--shrink-budget", 0]
    result = shell.run(
        "run", "--system", system, "--jobs", 1, "--max-ranks", 2, *flags, PLANTED_FAULT=fault
    )
    (finding,) = result.findings()
    assert (result.status, finding["kind"]) == (1, kind), result
    assert words in finding["title"].replace("'user'", "'a'")


@pytest.mark.parametrize("environment", ["transformers-4.54"])
@pytest.mark.parametrize(
    ("fault", "words"), [("wrong_index", "the index assigns"), ("untied", "embeddings are tied")]
)
def test_the_index_and_the_ties_are_checked(tmp_path, environment, fault, words):
    case = make_case(
        ranks=[1, 1],
        system="transformers",
        tables=[Table(name="user", dim=4, rows=9)],
        optimizer="sgd",
        options={"architecture": "bert"},
    )
    outcome = outcome_with_fault(tmp_path, case, f"transformers.{fault}", env=environment)
    assert words in new_titles(outcome)


@pytest.mark.extended
@pytest.mark.parametrize("environment", ["elasticdl-0.2"])
def test_a_save_during_training_holds_only_rows_that_existed(shell, tmp_path, environment):
    steps = [2, list(range(30)), Save(while_training=True), 3, Restore()]
    case = make_history("round-trip", *steps, system="elasticdl", updates="modulated")
    flags = ["--env", environment, "--launch", "fork"]
    assert shell.replay(case, *flags, PYTHONPATH="").status == 0
    outcome = outcome_with_fault(tmp_path, case, "elasticdl.halved_rows", env=environment)
    assert "30 of 30 rows changed" in outcome.new[0].title


@pytest.mark.extended
@pytest.mark.parametrize(
    ("environment", "fault", "ranks"),
    [("torchrec-1.8", "torchrec.flipped_row", [3, 2]), ("keras-3.16", "keras.wrong_row", [1, 1])],
)
def test_one_wrong_row_is_caught(shell, environment, fault, ranks):
    tables = [Table(name="user", dim=8, rows=5)]
    system = fault.partition(".")[0]
    case = make_case(ranks=ranks, system=system, tables=tables, optimizer="adagrad")
    (finding,) = shell.replay(case, "--launch", "fork", PLANTED_FAULT=fault).findings()
    assert "table 'user': 1 of 5 rows changed" in finding["title"]


@pytest.mark.parametrize("environment", ["torchrec-1.8"])
def test_an_asynchronous_save_holds_nothing_of_the_next_step(tmp_path, environment):
    steps = [1, [1, 2], Save(while_training=True), 1, Restore()]
    case = make_history("round-trip", *steps, system="torchrec", save_path="async-save")
    model = case.model.model_copy(update={"tables": [Table(name="user", dim=4, rows=5)]})
    case = case.model_copy(update={"model": model})
    outcome = outcome_with_fault(tmp_path, case, "torchrec.nothing_staged")
    assert "2 of 5 rows changed" in outcome.new[0].title


@pytest.mark.parametrize("environment", ["torchrec-1.8"])
def test_two_ids_that_swap_their_rows_are_caught(tmp_path, environment):
    """Every tensor of the table and its slots comes back. Only the map from ids is wrong."""
    tables, options = [Table(name="user", dim=4, rows=5)], {"collision": "zch"}
    case = make_case([2, 1], system="torchrec", tables=tables, optimizer="sgd", options=options)
    first = outcome_with_fault(tmp_path, case, "torchrec.swapped_ids").new[0]
    assert "table 'user': 2 of 5 rows changed" in first.title
    assert first.holds == ("another-key",)


@pytest.mark.parametrize("environment", ["tfra-0.8"])
@pytest.mark.parametrize(
    ("fault", "options"),
    [
        ("redis_imports_too_little", {"store": "redis", "saver": "none"}),
        ("s3_loses_a_shard", {"files": "s3"}),
    ],
)
def test_a_fault_of_a_backend_is_caught(tmp_path, environment, fault, options):
    case = make_case([2, 2], system="tfra", optimizer="sgd", options=options)
    first = outcome_with_fault(tmp_path, case, f"backend.{fault}").new[0]
    assert "table 'user': " in first.title
    assert first.kind == "missing-rows"
