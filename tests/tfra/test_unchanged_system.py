"""The real TFRA as it is released: no false alarm."""

import pytest

from hosts import on_two_hosts
from shardproof._assertions.examination import Examination
from shardproof._cases.case import Table
from shardproof._cases.steps import Restore, Save, Train
from shardproof._check.restores import restore_differences
from shardproof._config.settings import make_settings
from shardproof._core.registry import all_systems
from shardproof._search.testbed import open_testbed
from shardproof.testing import assert_trains_alike
from support import Shell, make_case, make_history

TABLES = [
    Table(name="a", dim=3),
    Table(name="b", dim=5, dtype="float16"),
    Table(name="c", dim=1, dtype="float64", key_dtype="int32"),
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with open_testbed(make_settings({"out": str(tmp_path_factory.mktemp("out"))})) as opened:
        yield opened


def played_and_trained_alike(run, case):
    examination = Examination(run.cluster(None, plain=False), is_known=lambda _: False)
    result = examination.run(case)
    assert_trains_alike(result)
    assert examination.comparisons.made.total() == 1
    return result.play


@pytest.mark.parametrize("family", [pytest.param("legacy", marks=pytest.mark.extended), "new"])
@pytest.mark.parametrize(
    "optimizer",
    [
        each if each == "adam" else pytest.param(each, marks=pytest.mark.extended)
        for each in all_systems()["tfra-horovod"].capabilities.optimizers
    ],
)
def test_rows_all_differ_and_probes_ignore_the_rank_count(run, optimizer, family):
    case = make_case(
        ranks=[1, 3],
        system="tfra-horovod",
        tables=TABLES,
        keys={table.name: list(range(37)) for table in TABLES},
        optimizer=optimizer,
        options={"keras_optimizer": family},
        slots="after",
        after=[Train(keys={table.name: [key] for table in TABLES}) for key in (36, 2, 100)],
    )
    play = played_and_trained_alike(run, case)
    assert play.failures == []
    assert restore_differences(play) == []
    for part, contents in play.final.parts.items():
        assert len({copies[0].value for copies in contents.copies.values()}) == (
            38 if part.is_sharded else 1
        )


@pytest.mark.extended
def test_eight_ranks(run):
    case = make_case(ranks=[8, 5], system="tfra-horovod", keys={"user": list(range(40))})
    play = run.cluster(None, plain=False).play(case)
    assert (play.failures, restore_differences(play)) == ([], [])
    assert {
        copies[0].rank for copies in play.final.parts["table", "user", None].copies.values()
    } == {0, 1, 2, 3, 4}


@pytest.mark.extended
def test_a_gradient_of_zero_has_the_same_sign_at_any_rank_count(run):
    """A large first step saturates the head. Then -0.0 from one rank, plus zeros, is 0.0."""
    case = make_case(
        ranks=[2, 1],
        system="tfra-horovod",
        tables=[Table(name="user", dim=8)],
        keys={"user": list(range(4000))},
        optimizer="sgd",
        options={"keras_optimizer": "new"},
        after=[Train(keys={"user": [1]})],
    )
    assert played_and_trained_alike(run, case).failures == []


@pytest.mark.extended
def test_two_hosts(tmp_path):
    shell = Shell(tmp_path)
    case = make_case(system="tfra-horovod", keys={"user": list(range(10))})
    result = shell.replay(case, *on_two_hosts(shell))
    assert (result.status, result.report["coverage"]["compared"]["rows"]) == (0, 10), result


def test_one_job_can_both_checkpoint_and_export(run):
    steps = [2, [1, 2], Save(label="a"), Save(to="export/model", save_path="save-model", label="b")]
    steps += [[3], Save(), 1, Restore(of="a"), 1, Restore(of="b"), 1, Restore()]
    case = make_history("history", *steps, system="tfra-horovod", save_path="manager")
    play = run.cluster(None, plain=False).play(case)
    assert (play.failures, len(play.restores), restore_differences(play)) == ([], 3, [])
