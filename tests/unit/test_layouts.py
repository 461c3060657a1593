"""Pointer files, and the layouts of the trainers that cannot save without a GPU.

The other layouts are tested on what the trainers write, in tests/frameworks/test_trainer_files.py.
"""

import pickle
import shutil
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest

FIXTURES = Path(__file__).parents[2] / "fixtures" / "checkpoints"
TRACKER = "latest_checkpointed_iteration.txt"


@pytest.fixture
def megatron(tmp_path):
    """The names are those of `get_checkpoint_name`, and the keys those of `generate_state_dict`."""
    arguments = Namespace(
        tensor_model_parallel_size=2,
        pipeline_model_parallel_size=2,
        expert_model_parallel_size=1,
        no_save_optim=False,
        no_save_rng=False,
        use_distributed_optimizer=True,
        save="/scratch/run",
    )
    for iteration in 10, 20:
        for name in "00_000", "00_001", "01_000", "01_001":
            rank = tmp_path / "run" / f"iter_{iteration:07}" / f"mp_rank_{name}"
            rank.mkdir(parents=True)
            state = {
                "args": arguments,
                "iteration": iteration,
                "model": {"w": np.full(3, iteration)},
            }
            state |= {"optimizer": {"lr": 0.1}, "rng_state": [{"seed": 1}]}
            (rank / "model_optim_rng.pt").write_bytes(pickle.dumps(state))
            (rank / "distrib_optim.pt").write_bytes(pickle.dumps({"exp_avg": np.ones(3)}))
    (tmp_path / "run" / TRACKER).write_text("20")
    return tmp_path / "run"


def remove(pattern):
    return lambda at: [
        shutil.rmtree(x) if x.is_dir() else x.unlink() for x in list(at.glob(pattern))
    ]


def without(key):
    def harm(folder):
        path = folder / "iter_0000020" / "mp_rank_00_001" / "model_optim_rng.pt"
        state = pickle.loads(path.read_bytes())
        path.write_bytes(pickle.dumps({k: v for k, v in state.items() if k != key}))

    return harm


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (remove("*20/mp_rank_01_001"), "mp_rank_01_001 is missing"),
        (remove("*20/*_001"), "mp_rank_00_001, mp_rank_01_001 are missing"),
        (remove("*20/*01_000/model*"), "mp_rank_01_000 lacks model_optim_rng.pt"),
        (remove("*20/*01_000/*"), "mp_rank_01_000 lacks model_optim_rng.pt"),
        (remove("*20/*01_000/distrib*"), "mp_rank_01_000 lacks distrib_optim.pt"),
        (remove("*20/*"), "iter_0000020 holds no checkpoint"),
        (remove("*20"), "names iter_0000020, which is missing"),
        (remove(TRACKER), "so a job would start afresh"),
        (lambda at: (at / TRACKER).write_text(""), "names no save"),
        (without("optimizer"), "mp_rank_00_001 lacks 'optimizer'"),
        (without("rng_state"), "mp_rank_00_001 lacks 'rng_state'"),
    ],
)
def test_what_megatron_needs(ask, megatron, harm, words):
    assert ask("inspect", megatron)[0] == 0
    harm(copy := shutil.copytree(megatron, megatron.with_name("copy")))
    status, said, _ = ask("inspect", copy)
    assert (status, words in said, ask("diff", megatron, copy)[0]) == (1, True, 1), said


def test_megatrons_distributed_format(ask, tmp_path):
    saved = shutil.copytree(FIXTURES / "dcp", tmp_path / "iter_0000020")
    (saved / "metadata.json").write_text('{"sharded_backend": "torch_dist"}')
    (saved / "common.pt").write_bytes(pickle.dumps({"iteration": 20}))
    (tmp_path / TRACKER).write_text("20")
    assert [ask("inspect", each)[0] for each in (saved, tmp_path)] == [0, 0]
    for name in "metadata.json", "common.pt":
        content = (saved / name).read_bytes()
        (saved / name).unlink()
        assert f"PROBLEM: {name} is missing" in ask("inspect", tmp_path)[1]
        (saved / name).write_bytes(content)


def test_the_pointer_decides_and_not_the_highest_number(ask, megatron):
    (megatron / TRACKER).write_bytes(b"10\r\n")
    remove("*20/mp_rank_01_001")(megatron)
    status, said, _ = ask("inspect", megatron)
    assert (status, "iter_0000020 is later, but would not be loaded" in said) == (0, True), said
    assert ask("diff", megatron, megatron / "iter_0000010")[0] == 0


def test_a_pointer_of_any_other_job(ask, tmp_path):
    for step in 1, 2:
        np.save(tmp_path / f"model_iter_{step}.npy", np.full(3, step))
    (tmp_path / "last_checkpoint").write_text("/an/output/model_iter_1.npy")
    assert ask("diff", tmp_path, tmp_path / "model_iter_1.npy")[0] == 0
    (tmp_path / "last_checkpoint").write_text("model_iter_3.npy")
    assert "names model_iter_3.npy, which is missing" in ask("inspect", tmp_path)[1]
