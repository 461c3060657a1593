"""A short script of each system shows a planted fault, and passes on the library as it is."""

import pytest

from shardproof._cases.case import Table
from shardproof._core.registry import all_environments
from shardproof._processes.environments import interpreter
from support import ON_LOOPBACK, Shell, make_case, shell_with_faults


@pytest.mark.parametrize(
    ("environment", "system", "fault", "ranks", "options"),
    [
        ("tfra-0.8", "tfra-horovod", "tfra.flipped_bit", [2, 3], {}),
        ("tf-2.15", "tf-saver", "saver.part_starts_afresh", [2, 3], {}),
        ("torch-2.13", "torch", "torch.flipped_row", [2, 3], {}),
        ("torchrec-1.8", "torchrec", "torchrec.flipped_row", [1, 2], {}),
        ("keras-3.16", "keras", "keras.wrong_row", [1, 1], {"save_path": "sharded"}),
        ("orbax-0.12", "orbax", "orbax.zeroed_row", [1, 1], {}),
    ],
)
def test_a_script_tells_a_planted_fault_from_the_real_library(
    tmp_path, environment, system, fault, ranks, options
):
    rows = None if system.startswith("tfra") else 12
    tables = [Table(name="user", dim=4, rows=rows)]
    case = make_case(ranks, system=system, tables=tables, optimizer="adagrad", options=options)
    assert_script_needs_the_fault(tmp_path, case, environment, fault)


@pytest.mark.parametrize(
    "options",
    [
        {"training": "fit", "handing": "compiled"},
        {"training": "function", "optimizers": "two", "keras_optimizer": "new"},
        {"structure": "built-on-first-call"},
        {"structure": "scoped", "partitioner": "own"},
        {"structure": "functional", "restrict_policy": "frequency"},
        {"structure": "containers", "handing": "root", "learning_rate": "schedule"},
    ],
    ids=lambda options: "-".join(options.values()),
)
def test_each_way_to_write_a_tfra_model(tmp_path, options):
    keys = {"user": [1, 2, 3], "item": [4]}
    case = make_case([1, 1], keys, system="tfra-horovod", options=options)
    assert_script_needs_the_fault(tmp_path, case, "tfra-0.8", "tfra.flipped_bit")


def test_a_string_key_that_is_looked_up_equals_the_one_that_is_listed(tmp_path):
    """Without a saver, another number of devices looks keys up in the wrong shard."""
    tables, options = [Table(name="a", dim=1, key_dtype="string")], {"saver": "none"}
    case = make_case([1, 3], {"a": list("abcdé")}, system="tfra", tables=tables, options=options)
    result = Shell(tmp_path).replay(case, "--launch", "fork")
    script = result.out / "findings" / "tfra-no-saver-cannot-reshard.py"
    alone = Shell(tmp_path, [interpreter(all_environments()["tfra-0.8"]), script], **ON_LOOPBACK)
    assert "record('actual.txt', zip([" in script.read_text()
    assert alone.run().stdout[:5] == "BUG: "
    script.write_text(script.read_text().replace("ranks=3", "ranks=1"))
    assert alone.run().stdout == "The bug did not show.\n"


def assert_script_needs_the_fault(tmp_path, case, environment, fault):
    with_fault = shell_with_faults(tmp_path)
    result = with_fault.replay(case, "--launch", "fork", "--env", environment, PLANTED_FAULT=fault)
    script = result.out / "findings" / f"{result.findings()[0]['id']}.py"
    assert script.read_text().count("\n") <= 120
    alone = Shell(tmp_path, [interpreter(all_environments()[environment]), script], **ON_LOOPBACK)
    broken = alone.run(PYTHONPATH=with_fault.variables["PYTHONPATH"], PLANTED_FAULT=fault)
    assert (broken.status, broken.stdout[:5]) == (1, "BUG: "), broken
    assert alone.run().stdout == "The bug did not show.\n"
