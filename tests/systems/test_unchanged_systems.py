"""The real libraries as they are released. Each test's id names the environment that it needs."""

import ipaddress
import select
import socket
import subprocess

import psutil
import pytest

from shardproof._cases.case import Table
from shardproof._cases.steps import Damage, Move, Restore, Save, Train
from shardproof._cases.support import options_of
from shardproof._config.settings import make_settings
from shardproof._search.testbed import open_testbed
from support import Shell, make_case, make_history


@pytest.mark.extended
@pytest.mark.parametrize("environment", ["tf-2.15"])
def test_the_saver_with_div_lookups_raises_no_alarm(tmp_path, environment):
    """It is the control: exact at any rank count, and any damaged index or data is noticed."""
    suites = ["--suite", "round-trip", "--suite", "damage", "--examples", 4, "--budget", 3600]
    result = Shell(tmp_path).run(
        "run", "--system", "tf-saver", "--env", environment, "--seed", 1, *suites
    )
    assert result.status == 0, result
    known = {finding["id"] for finding in result.findings("known")}
    assert known == {
        *("tf-mod-lookup-cannot-reshard", "tf-float16-cannot-reshard"),
        *("tf-latest-is-silently-none", "tf-letter-case-renames-variable"),
    }
    assert result.report["coverage"]["lookup"]["div"]
    # These two are tf-latest-is-silently-none.
    no_latest = {"flip state: wrong", "remove state: wrong"}
    damage = set(result.report["coverage"]["damage"])
    assert no_latest & damage
    outcomes = {each.rpartition(": ")[2] for each in damage - no_latest}
    assert "refused" in outcomes
    assert outcomes <= {"refused", "exact", "older", "no-worse"}


@pytest.mark.parametrize(
    ("system", "environment", "rows"),
    [
        ("tf-ps", "tf-2.22", 4),
        ("elasticdl", "elasticdl-0.2", None),
        ("torch", "torch-2.13", 4),
        ("orbax", "orbax-0.12", 4),
    ],
)
def test_each_server_is_a_process_that_listens_on_loopback_only(
    tmp_path, system, environment, rows
):
    case = make_case(system=system, keys={}, tables=[Table(name="user", dim=2, rows=rows)])
    settings = make_settings({"system": system, "env": environment, "out": str(tmp_path)})
    with (
        open_testbed(settings) as testbed,
        testbed.launchers[0].job(2, tmp_path, plain=False) as job,
    ):
        model = case.model.model_dump() | {"options": options_of(case, testbed.capabilities)}
        job.call("build", model=model, salt=0, ranks=2)
        job.call("export")
        for pid in job.pids:
            sockets = psutil.Process(pid).net_connections("tcp")
            hosts = [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]
            assert hosts
            assert all(ipaddress.ip_address(x.removeprefix("::ffff:")).is_loopback for x in hosts)


@pytest.mark.parametrize("environment", ["elasticdl-0.2"])
def test_a_server_that_gets_no_gradient_can_run_nadam(tmp_path, environment):
    case = make_case(ranks=[3, 1], system="elasticdl", keys={"user": []}, optimizer="nadam")
    result = Shell(tmp_path).replay(case, "--launch", "fork")
    assert [each["id"] for each in result.report["findings"]] == ["elasticdl-drops-optimizer-state"]


@pytest.mark.parametrize("environment", ["torchrec-1.8"])
def test_an_empty_shard_does_not_change_how_a_wider_table_trains(tmp_path, environment):
    case = make_case(
        ranks=[1, 2],
        system="torchrec",
        suite="resume",
        tables=[Table(name="a", dim=16, rows=1), Table(name="b", dim=128, rows=2)],
        keys={"a": [0], "b": [0, 1]},
        optimizer="adagrad",
        options={"plan": "row-wise", "module": "bags"},
        after=[Train(keys={"b": [1]})],
    )
    result = Shell(tmp_path).replay(case, "--launch", "fork")
    assert result.status == 0, result


@pytest.mark.parametrize("environment", ["orbax-0.12"])
def test_adam_in_float16_trains_alike_on_one_device_and_on_two(tmp_path, environment):
    """XLA rounds otherwise on two devices only if the model has several tables."""
    tables = [Table(name=name, dim=8, rows=36, dtype="float16") for name in "abc"]
    keys = {name: list(range(36)) for name in "abc"}
    more = [Train(keys={"a": [key]}) for key in range(6)]
    case = make_case([2, 1], keys, "resume", "orbax", more, tables=tables)
    result = Shell(tmp_path).replay(case, "--launch", "fork")
    assert result.status == 0, result


@pytest.mark.extended
@pytest.mark.parametrize("environment", ["transformers-4.54"])
def test_the_real_distilgpt2_survives_sharding(tmp_path, environment):
    shell = Shell(tmp_path)
    download = """
from huggingface_hub import snapshot_download
snapshot_download("distilbert/distilgpt2", allow_patterns=["config.json", "model.safetensors"])
"""
    python = shell.run("env", "path", environment).stdout.strip()
    subprocess.run([python, "-c", download], check=True)
    case = make_case(
        ranks=[1, 1],
        system="transformers",
        tables=[Table(name="user", dim=768, rows=50257)],
        optimizer="sgd",
        options={"architecture": "distilgpt2", "shard_size": "third"},
    )
    result = shell.replay(case, "--launch", "fork", "--hang-limit", 120, "--memory-cap", 6000)
    assert result.status == 0, result
    assert result.report["coverage"]["compared"]["rows"] == 50257


@pytest.mark.parametrize("environment", ["tfra-0.8"])
def test_damage_acts_on_objects_and_no_server_of_the_users_is_used(tmp_path, environment):
    harm = Damage(how="remove", file="index")
    steps = [1, [1], Save(), Move(folder="checkpoints", to="old"), 1, Restore(), harm, 1, Restore()]
    case = make_history("damage", *steps, system="tfra", files="s3")
    with socket.create_server(("127.0.0.1", 0)) as own:
        address = f"http://127.0.0.1:{own.getsockname()[1]}"
        names = ("S3_ENDPOINT", "AWS_ENDPOINT_URL", "http_proxy")
        variables = dict.fromkeys(names, address) | {"AWS_SESSION_TOKEN": "mine"}
        result = Shell(tmp_path).replay(case, "--launch", "fork", **variables)
        assert not select.select([own], [], [], 0)[0]
    assert result.status == 0, result
    assert result.report["coverage"]["damage"] == {"remove index: refused": 1}
    assert result.report["coverage"]["histories"]["moved"]


@pytest.mark.parametrize("environment", ["torchrec-1.8"])
def test_the_first_step_after_a_restore_has_the_rate_of_its_warm_up(tmp_path, environment):
    tables, options = [Table(name="user", dim=4, rows=5)], {"learning_rate": "warm-up"}
    more = [Train(keys={"user": [1]})] * 2
    model = {"tables": tables, "optimizer": "sgd", "options": options}
    case = make_case([1, 1], None, "resume", "torchrec", more, **model)
    case = case.model_copy(update={"steps": [case.steps[0], *more, *case.steps[1:]]})
    assert Shell(tmp_path).replay(case, "--launch", "fork").status == 0
