"""A user's own model and save routine, on the real TFRA."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

import shardproof
from shardproof._core.registry import all_environments
from shardproof._processes.environments import interpreter
from shardproof._processes.mpi import STANDALONE_VARIABLES
from support import Shell
from written import command

EXAMPLE = Path(__file__).parents[2] / "examples" / "recommender"
PYTEST = [sys.executable, "-m", "pytest", "--shardproof-seed=1", "--shardproof-budget=0"]
PYTEST.append("--shardproof-max-ranks=2")
MODEL = ["--model", "recommender:build"]
FINGERPRINTS = """
import sys
from pathlib import Path
import numpy as np, shardproof, recommender

recommender.hvd.init()
recommender.tf.keras.utils.set_random_seed(0)
model = recommender.build()
model.run_eagerly = True
model.train_on_batch(*recommender.batch(np.random.default_rng(recommender.hvd.rank())))
if sys.argv[1] == "save":
    Path("fingerprint").write_text(shardproof.fingerprint(model))
    recommender.save(model, "saved")
else:
    for window in model.variables + model.optimizer.variables():
        getattr(window, "params", set()).clear()
    recommender.restore(model, "saved")
    shardproof.assert_fingerprint(Path("fingerprint").read_text(), model)
    model.optimizer.learning_rate = 123.0
    table = next(each.params for each in model.variables if hasattr(each, "params"))
    keys, rows = table.export()
    table.upsert(keys[:1], (rows[:1].numpy().view("u4") ^ 1).view("f4"))
    try:
        shardproof.assert_fingerprint(Path("fingerprint").read_text(), model)
    except AssertionError as error:
        print(error)
"""


@pytest.fixture
def project(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    return Shell(tmp_path)


def plant(project, old, new):
    path = project.folder / "recommender.py"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def on_horovod(project, ranks, *program):
    """The job's environment gets shardproof's package, and none of its dependencies."""
    alone = project.folder / "packages"
    shutil.copytree(Path(shardproof.__file__).parent, alone / "shardproof", dirs_exist_ok=True)
    launch = ["mpirun", "-n", str(ranks), interpreter(all_environments()["tfra-0.8"])]
    variables = {"PYTHONPATH": str(alone), "TF_USE_LEGACY_KERAS": "1", **STANDALONE_VARIABLES}
    result = Shell(project.folder, launch, **variables).run(*program)
    assert result.status == 0, result
    return result.stdout


@pytest.mark.parametrize(
    ("flags", "summary"),
    [
        (["--shardproof-quick"], "1 passed"),
        pytest.param([], "3 passed", marks=pytest.mark.extended),
    ],
)
def test_the_example_holds(project, flags, summary):
    result = Shell(project.folder, PYTEST).run(*flags)
    assert (result.status, summary in result.stdout) == (0, True), result
    assert result.report["coverage"]["compared"]["slot rows"] > 0


def test_a_bug_in_the_save_routine_is_caught(project):
    plant(project, ", optimizer=model.optimizer)", ")")
    flags = ["--shardproof-quick", "--shardproof-fail-fast", "--shardproof-shrink-budget=0"]
    result = Shell(project.folder, PYTEST).run(*flags)
    assert result.status == 1, result
    (finding,) = result.findings()
    assert "slot 'm' of table" in finding["title"]
    assert finding["cause"].startswith("The likely cause is tfra-nested-optimizer-loses-slots")


@pytest.mark.extended
def test_a_restore_that_changes_the_learning_rate_is_caught(project):
    plant(
        project, ".restore(latest)", ".restore(latest)\n    model.optimizer.learning_rate = 123.0"
    )
    flags = ["--quick", "--max-ranks", 1, "--shrink-budget", 0, "--fail-fast"]
    (finding,) = project.run("run", *MODEL, *flags).findings()
    assert "hyperparameter 'learning_rate'" in finding["title"]


@pytest.mark.extended
def test_a_shipped_finding_gives_its_workaround_and_fails_until_it_is_accepted(project):
    tables = [{"name": "user", "dim": 8}, {"name": "item", "dim": 4}]
    train = {"do": "train", "keys": {}}
    case = {
        "format": 1,
        "system": "model:recommender:build",
        "suite": "history",
        "model": {"tables": tables, "optimizer": "own"},
        "steps": [{"do": "start", "ranks": 1}, train, {"do": "save"}, train, {"do": "restore"}],
    }
    (project.folder / "case.json").write_text(json.dumps(case))
    replay = ["replay", "case.json", *MODEL, "--launch", "fork", "--out", "shardproof-report"]
    (finding,) = project.run(*replay).findings()
    assert (finding["twin"], bool(finding["workaround"])) == ("tfra-rollback-keeps-rows", True)
    assert project.run("accept", finding["id"]).status == 0
    assert project.run(*replay).status == 0


@pytest.mark.extended
def test_verify_passes_a_good_restore_and_leaves_the_checkpoint_alone(project):
    on_horovod(project, 1, "recommender.py", "saved")
    assert project.run("inspect", "saved").status == 0
    tidy = "hvd.rank() or tf.io.gfile.remove(f'{folder}/scrap')"
    plant(project, "    latest = tf", f"    {tidy}\n    latest = tf")
    (project.folder / "saved" / "scrap").touch()
    result = project.run("verify", "saved", *MODEL, "--ranks", 2)
    assert (result.status, "slot 'v' of table 'item'" in result.stdout) == (0, True), result
    assert (project.folder / "saved" / "scrap").exists()
    assert "29 weights and values are equal" in result.stdout


@pytest.mark.extended
def test_verify_catches_a_dense_weight_that_one_rank_lacks(project):
    on_horovod(project, 1, "recommender.py", "saved")
    spoil = "hvd.rank() and [x for x in model.weights if 'bias' in x.name][-1].assign([9.0] * 8)"
    plant(project, ".restore(latest)", f".restore(latest)\n    {spoil}")
    result = project.run("verify", "saved", *MODEL, "--ranks", 2, "--json")
    (differing,) = [x["name"] for x in json.loads(result.stdout)["compared"] if x["differs"]]
    assert (result.status, differing.endswith("/bias")) == (1, True), result


@pytest.mark.extended
def test_verify_catches_the_bug_between_builds(project):
    on_horovod(project, 3, "recommender.py", "saved")
    result = project.run("verify", "saved", *MODEL, "--ranks", 3, "--env", "tfra-0.7", "--json")
    problems = " ".join(json.loads(result.stdout)["problems"])
    assert (result.status, "wrong rank" in problems, "looked up" in problems) == (1, True, True)


@pytest.mark.extended
def test_a_fingerprint_survives_resharding_and_no_other_change(project):
    (project.folder / "job.py").write_text(FINGERPRINTS)
    on_horovod(project, 2, "job.py", "save")
    complaints = [
        x for x in on_horovod(project, 1, "job.py", "restore").splitlines() if "should" in x
    ]
    assert [line.split()[0] for line in complaints] == ["hyperparameter", "table"]


def flip_a_bit(tables):
    path = max(tables.glob("user-parameter_mht_*-values"))
    content = bytearray(path.read_bytes())
    content[5] ^= 1
    path.write_bytes(content)


def lose_a_row(tables):
    for ending, size in ("keys", 8), ("values", 16):
        path = min(tables.glob(f"item-parameter_mht_*-{ending}"))
        path.write_bytes(path.read_bytes()[:-size])


def lose_a_slot(tables):
    for path in tables.glob("user-*_v_mht_*"):
        path.unlink()


@pytest.mark.parametrize("ranks", [2, pytest.param(3, marks=pytest.mark.extended)])
def test_a_fingerprint_matches_its_checkpoint_and_names_each_fault(project, ranks):
    (project.folder / "job.py").write_text(FINGERPRINTS)
    on_horovod(project, ranks, "job.py", "save")
    faults = {
        None: [],
        flip_a_bit: ["table user: DIFFERS"],
        lose_a_row: ["table item: DIFFERS"],
        lose_a_slot: ["slot v of table user: MISSING"],
    }
    for number, (fault, named) in enumerate(faults.items()):
        copy = shutil.copytree(project.folder / "saved", project.folder / str(number))
        if fault:
            fault(next(copy.glob("TFRADynamicEmbedding*")))
        status, said = command("fingerprint", copy, "--expect", project.folder / "fingerprint")
        assert re.findall(r"(?m)^  (.*?: [A-Z]+)", said) == named, said
        assert status == bool(fault), said
