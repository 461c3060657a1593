"""The less usual values of the options of `torch` hold on real ranks, and have working scripts."""

import ipaddress

import psutil
import pytest

from reproductions.test_recipes import assert_script_needs_the_fault
from shardproof._cases.case import Case, Model, Table
from shardproof._cases.steps import Restore, Save, Start, Train
from shardproof._cases.support import options_of
from shardproof._config.settings import make_settings
from shardproof._search.testbed import open_testbed
from support import Shell, shell_with_faults

pytestmark = [pytest.mark.extended, pytest.mark.parametrize("environment", ["torch-2.13"])]

ASYNC = {"save_path": "async-save"}
# Each is a set of options, perhaps with an optimizer, and the loader of a second job, if any.
WAYS = [
    (ASYNC | {"background": "blocking-stager", "wrapper": "compiled", "sharding": "ddp"}, None),
    (ASYNC | {"background": "default-stager", "extras": "extra-state"}, "into-meta"),
    (ASYNC | {"background": "shared-memory", "fsdp": "ignored-heads"}, None),
    (ASYNC | {"background": "staging-thread", "extras": "frozen-left-out"}, "partial"),
    (ASYNC | {"background": "process", "fsdp": "kept-gathered"}, None),
    ({"planning": "own-group", "wrapper": "checkpointed-layers", "extras": "frozen"}, None),
    ({"planning": "rank-0-alone", "state": "stateful", "restored_sharding": "ddp"}, "unflattened"),
    ({"save_path": "full", "wrapper": "compiled-layers"}, "converted-to-dcp"),
    ({"save_path": "full", "fsdp": "mixed-precision"}, "broadcasting-reader"),
    ({"fsdp": "always-resharded", "saved_after": "evaluation", "kernel": "fused"}, None),
    ({"naming": "path", "structure": "shared", "planning": "unflattened-shards"}, None),
    ({"naming": "positional", "optimizers": "empty-group", "writer": "unsynced"}, None),
    ({"state": "offloaded", "planning": "cached-with-exports"}, "submodules"),
    ({"state": "stateful"}, "each-module"),
    ({"tensors": "sharded"}, None),
    (ASYNC | {"background": "default-stager", "extras": "objects"}, None),
    ({"naming": "url", "optimizer": "nested", "state": "flattened"}, None),
    ({"save_path": "full", "optimizer": "nested"}, "meta-model"),
]
each_way = pytest.mark.parametrize(
    ("options", "loader"), WAYS, ids=["-".join(options.values()) for options, _ in WAYS]
)


def load(loader):
    is_partial = loader in ("submodules", "each-module")
    return Restore(loader=loader, tables=["user"] if is_partial else None)


def round_trip(options, *restores):
    options, tables = dict(options), [Table(name="user", dim=4, rows=12)]
    model = Model(tables=tables, optimizer=options.pop("optimizer", "adam"), options=options)
    steps = [Start(ranks=2), Train(keys={"user": [1, 2, 3, 9]}), Save()]
    steps += [step for restore in restores for step in (Start(ranks=2), restore)]
    return Case(system="torch", suite="round-trip", model=model, steps=steps)


@each_way
def test_it_holds(tmp_path, environment, options, loader):
    restores = [Restore(slots="after"), *([load(loader)] if loader else [])]
    result = Shell(tmp_path).replay(round_trip(options, *restores), "--launch", "fork")
    assert (result.status, result.report["findings"]) == (0, []), result


@each_way
def test_its_script_tells_a_planted_fault_from_the_library(tmp_path, environment, options, loader):
    case = round_trip(options, load(loader))
    fault = "flipped_broadcast" if loader == "meta-model" else "flipped_row"
    assert_script_needs_the_fault(tmp_path, case, environment, f"torch.{fault}")


@pytest.mark.parametrize(
    ("options", "fault", "part"),
    [
        ({"extras": "objects"}, "unread_objects", "cursor."),
        ({"optimizer": "nested"}, "zeroed_nested_slot", "slot 'slow'"),
    ],
)
def test_a_loss_of_the_state_that_it_adds_is_found(tmp_path, environment, options, fault, part):
    shell, case = shell_with_faults(tmp_path), round_trip(options, Restore())
    result = shell.replay(case, "--launch", "fork", PLANTED_FAULT=f"torch.{fault}")
    assert (result.status, part in result.stdout) == (1, True), result


def test_a_writing_process_stays_on_loopback_and_ends_with_its_job(tmp_path, environment):
    case = round_trip(ASYNC | {"background": "process"}, Restore())
    settings = make_settings({"system": "torch", "env": environment, "out": str(tmp_path)})
    with (
        open_testbed(settings) as testbed,
        testbed.launchers[0].job(2, tmp_path, plain=False) as job,
    ):
        model = case.model.model_dump() | {"options": options_of(case, testbed.capabilities)}
        job.call("build", model=model, salt=0, ranks=2)
        job.call("save", prefix=str(tmp_path / "ckpt"), save_path="async-save", keep=1)
        ranks = list(map(psutil.Process, job.pids))
        children = [child for rank in ranks for child in rank.children()]
        assert len(children) >= len(ranks)
        hosts = {x.laddr.ip for each in ranks + children for x in each.net_connections("tcp")}
        assert all(ipaddress.ip_address(x.removeprefix("::ffff:")).is_loopback for x in hosts)
    _, alive = psutil.wait_procs(children, timeout=10)
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)
