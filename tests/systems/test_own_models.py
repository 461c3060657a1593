"""A user's PyTorch or plain Keras model. Each test's id names the environment that it needs."""

import io
import json
import pickle
import shutil
from pathlib import Path

import pytest

import shardproof
from shardproof._core.registry import all_environments
from shardproof._processes.environments import interpreter
from shardproof._pytest_plugin.mpirun.phases import _Unpickler
from shardproof.testing import Snapshot, assert_same_state
from support import Shell
from written import command

ROOT = Path(__file__).parents[2]
QUICK = ["--seed", 1, "--max-ranks", 2, "--shrink-budget", 0, "--fail-fast"]
on_torch = pytest.mark.parametrize("environment", ["torchrec-1.8"])
SAVE = """
import sys, numpy, torch, torch_models
store = torch.distributed.HashStore()
torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
own = torch_models.Replicated()
model, optimizer, scheduler = built = own.build()
model(torch.tensor([[1], [2]])).sum().backward()
optimizer.step()
scheduler.step()
own.save(*built, sys.argv[1])
"""
KERAS = """
import numpy, keras_models, shardproof
model = keras_models.build()
model.train_on_batch(*keras_models.batch(numpy.random.default_rng(0)))
keras_models.save(model, "saved")
line, fresh = shardproof.fingerprint(model), keras_models.build()
assert shardproof.fingerprint(fresh) != line
fresh.optimizer.build(fresh.trainable_variables)
keras_models.restore(fresh, "saved")
shardproof.assert_fingerprint(line, fresh)
open("line", "w").write(line)
assert shardproof.snapshot(fresh).parts == shardproof.snapshot(model).parts
"""


@pytest.fixture
def project(tmp_path):
    for folder in ROOT / "tests" / "own_models", ROOT / "examples" / "pytorch":
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "saved").mkdir()
    return Shell(tmp_path)


def in_environment(project, environment, *arguments):
    """The job gets shardproof's package, and none of its dependencies."""
    alone = project.folder / "packages"
    shutil.copytree(Path(shardproof.__file__).parent, alone / "shardproof")
    python = [interpreter(all_environments()[environment])]
    result = Shell(
        project.folder,
        python,
        PYTHONPATH=str(alone),
        GLOO_SOCKET_IFNAME="lo",
        TF_USE_LEGACY_KERAS=str(int("tfra" in environment)),
    ).run(*arguments)
    assert result.status == 0, result
    return result.stdout


@on_torch
def test_the_example_reaches_a_verdict_in_15_lines(project, environment):
    assert len((project.folder / "clicks.py").read_text().splitlines()) <= 15
    suites = ["--suite", "resume", "--suite", "chain"]
    result = project.run(
        "run", "--quick", "--model", "clicks:build", "--env", environment, *QUICK, *suites
    )
    assert result.status == 0, result
    assert result.report["coverage"]["compared"]["slot rows"] > 0


@on_torch
@pytest.mark.extended
@pytest.mark.parametrize("name", ["Plain", "Replicated", "Sharded", "TorchRec"])
def test_a_sound_routine_holds(project, environment, name):
    flags = ["--env", environment, "--suite", "round-trip", "--suite", "resume", "--quick"]
    result = project.run("run", "--model", f"torch_models:{name}", *flags, *QUICK)
    assert result.status == 0, result
    assert result.report["max_ranks"] == (1 if name == "Plain" else 2)


@on_torch
@pytest.mark.parametrize(
    ("name", "fault", "words"),
    [
        ("Plain", "optimizer", "Save the optimizer with the model"),
        pytest.param("Plain", "scheduler", "scheduler.last_epoch", marks=pytest.mark.extended),
        pytest.param("Replicated", "model on rank 1", "on rank 1", marks=pytest.mark.extended),
        pytest.param("TorchRec", "optimizer", "slot 'momentum1'", marks=pytest.mark.extended),
    ],
)
def test_a_fault_is_laid_at_the_users_routine(project, environment, name, fault, words):
    flags = ["--model", f"torch_models:{name}", "--env", environment, *QUICK]
    result = project.run("run", *flags, OWN_FAULT=fault)
    assert (result.status, "your own save and restore first" in result.stdout) == (1, True), result
    assert words in result.stdout, result


@on_torch
@pytest.mark.extended
def test_a_fault_that_needs_many_saves_is_found_before_any_case_is_drawn(project, environment):
    flags = ["--model", "torch_models:LatestByName", "--env", environment, "--quick", *QUICK]
    result = project.run("run", *flags)
    (finding,) = result.findings()
    assert (result.status, result.report["cases"]) == (1, 2), result
    assert sum(step.do == "save" for step in result.case_of(finding).steps) > 9


@on_torch
def test_a_fingerprint_is_the_same_at_any_rank_count_and_plan(project, environment):
    printed = in_environment(project, environment, "live_torch_job.py", project.folder)
    jobs = {name: rest for name, *rest in map(json.loads, printed.splitlines())}
    for group in [
        ("Plain 1", "Replicated 2"),
        ("Sharded 1", "Sharded 3", "ByColumn 2"),
        ("row_wise 3", "table_wise 2", "column_wise 2"),
    ]:
        lines = [json.loads(jobs[name][0]) for name in group]
        assert lines == lines[:1] * len(group)
    for name, (_, keys, complaint) in jobs.items():
        assert keys == list(range(16 if "wise" in name else 7))
        assert complaint.count("but should be") == complaint.count("dense-slot") == 1


def differing(checkpoint, line):
    status, said = command("fingerprint", checkpoint, "--expect", line, "--json")
    result = json.loads(said)
    assert (status, result["problems"]) == (result["verdict"] != "equal", []), said
    return [each["part"] for each in result["compared"] if each["differs"]]


@on_torch
def test_a_fingerprint_of_fsdp2_matches_its_dcp_checkpoint(project, environment):
    faults = {
        "flipped-bit": "weight 0.weight",
        "lost-row": "weight 0.weight",
        "lost-slot": "dense-slot 0.weight.exp_avg_sq",
    }
    in_environment(project, environment, "fsdp_job.py", "2,3", *faults)
    for folder in project.folder / "2", project.folder / "3":
        line = (folder / "line").read_text()
        assert json.loads(line)["parts"].keys() == json.loads(line)["where"].keys()
        assert differing(folder / "whole", line) == []
        for fault, part in faults.items():
            assert differing(folder / fault, line) == [part]


@on_torch
def test_extra_state_of_any_kind_is_compared(project, environment):
    kinds, unseen, warned = json.loads(in_environment(project, environment, "extra_state_job.py"))
    assert unseen == []
    assert ["_thread.lock" in each for each in warned] == [True] * len(warned) != []
    for number, kind in enumerate(kinds):
        line, same, changed = (
            project.folder / f"{number}{end}" for end in (".line", "-same.pt", "-changed.pt")
        )
        assert differing(same, line) == [], kind
        assert differing(changed, line), kind


@pytest.mark.parametrize(
    ("environment", "job", "part"),
    [("torchrec-1.8", "torch", "weight 0.weight"), ("tfra-0.8", "tfra", "table user")],
)
def test_stored_fingerprints_and_save_phases_still_serve(project, environment, job, part):
    stored = project.folder / "stored"
    lines = sorted(stored.glob(f"{job}-fingerprint-*"))
    printed = in_environment(project, environment, "check_stored.py", f"fixed_{job}_job", *lines)
    complaints = json.loads(printed.splitlines()[-1])
    assert [[x.split(" is ")[0] for x in own] for own in complaints] == [[part]] * (len(lines) + 1)
    _, expected = _Unpickler(io.BytesIO((stored / f"{job}-phase.pickle").read_bytes())).load()
    shard = pickle.loads((project.folder / "shard.pickle").read_bytes())
    assert_same_state(expected, Snapshot.gather([shard]))


@on_torch
@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ("", 0),
        ("optimizer", 1),
        pytest.param("scheduler", 1, marks=pytest.mark.extended),
        pytest.param("model on rank 1", 1, marks=pytest.mark.extended),
    ],
)
def test_verify(project, environment, fault, status):
    in_environment(project, environment, "-c", SAVE, "saved")
    flags = ["saved", "--model", "torch_models:Replicated", "--env", environment, "--ranks", 2]
    result = project.run("verify", *flags, OWN_FAULT=fault)
    assert result.status == status, result


@pytest.mark.extended
@pytest.mark.parametrize("environment", ["keras-3.16"])
def test_a_plain_keras_model(project, environment):
    in_environment(project, environment, "-c", KERAS)
    line = (project.folder / "line").read_text()
    assert len(json.loads(line)["where"]) == 11
    assert differing(project.folder / "saved", line) == []
    flags = ["--model", "keras_models:build", "--env", environment]
    for fault, status in ("", 0), ("slot", 1):
        result = project.run("run", "--quick", "--suite", "resume", *flags, *QUICK, OWN_FAULT=fault)
        assert result.status == status, result
        result = project.run("verify", "saved", "--ranks", 1, *flags, OWN_FAULT=fault)
        assert result.status == status, result
