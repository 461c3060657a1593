"""`check-resume` on the scripts in examples/resume, as they are and with planted faults."""

import sys
from pathlib import Path

import pytest

from support import Shell

EXAMPLES = Path(__file__).parents[2] / "examples" / "resume"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "{ranks}"]
TORCHRUN += [
    "--rdzv-backend",
    "c10d",
    "--rdzv-endpoint",
    "127.0.0.1:0",
    "--local-addr",
    "127.0.0.1",
]
# It starts in a third of the time.
ONE_RANK = [
    "env",
    "RANK=0",
    "WORLD_SIZE=1",
    "MASTER_ADDR=127.0.0.1",
    "MASTER_PORT=0",
    sys.executable,
]
EXTENDED = pytest.mark.extended
# Each is what to replace in torch_dcp.py and with what, further flags, and the words to expect.
FAULTS = {
    "optimizer": (
        "dcp.load(loaded, checkpoint_id=saved[-1])",
        'fresh = loaded.pop("optimizer"); dcp.load(loaded, checkpoint_id=saved[-1]); '
        'loaded["optimizer"] = fresh',
        "",
        "the optimizer's state",
    ),
    "scheduler": (
        'scheduler.load_state_dict(loaded["scheduler"])',
        "pass",
        "",
        "the scheduler's state",
    ),
    "data": ('position = loaded["position"]', "pass", "", "the data position did not come back"),
    "random": (
        'torch.set_rng_state(loaded["rng"])',
        "pass",
        "",
        "the random state did not come back",
    ),
    "rank-0": (
        "    dcp.save(state(), ",
        "    rank or dcp.save(state(), no_dist=True, ",
        "",
        "do not cover",
    ),
    "ignored": (
        "        loaded = state()\n",
        "        pass\n    if False:\n",
        "",
        "ignores its checkpoint",
    ),
    "not-atomic": ('"unfinished.tmp"', '"ckpt-1"', "--kill --seed 1", "the save is not atomic"),
}


def check(folder, source, launcher, *flags):
    (folder / "train.py").write_text(source)
    shell = Shell(folder, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1", USE_TF="0")
    return shell.run(
        "check-resume", "--steps", 8, *flags, "--", *launcher, "train.py", "{dir}", "{steps}"
    )


def test_pytorch_on_one_rank(tmp_path):
    result = check(tmp_path, (EXAMPLES / "torch_dcp.py").read_text(), ONE_RANK)
    assert (result.status, "HOLDS" in result.stdout) == (0, True), result


@EXTENDED
@pytest.mark.parametrize("flags", ["--kill --kills 2 --seed 1", "--resume-ranks 3"])
def test_pytorch(tmp_path, flags):
    result = check(
        tmp_path, (EXAMPLES / "torch_dcp.py").read_text(), TORCHRUN, "--ranks", 2, *flags.split()
    )
    assert result.status == 0, result


@pytest.mark.parametrize(
    "fault", [x if x == "scheduler" else pytest.param(x, marks=EXTENDED) for x in FAULTS]
)
def test_pytorch_with_a_fault(tmp_path, fault):
    old, new, flags, words = FAULTS[fault]
    source = (EXAMPLES / "torch_dcp.py").read_text()
    assert old in source
    if fault == "not-atomic":
        source = source.replace("    if rank == 0:", "    if False:")
    launcher = TORCHRUN if fault == "rank-0" else ONE_RANK
    result = check(tmp_path, source.replace(old, new), launcher, "--ranks", 2, *flags.split())
    assert (result.status, words in result.stdout) == (1, True), result
    assert flags or result.report["cases"] <= 6


@EXTENDED
def test_the_trainer(tmp_path):
    result = check(tmp_path, (EXAMPLES / "hf_trainer.py").read_text(), [sys.executable])
    assert (result.status, "resumed from save 1 of 4" in result.stdout) == (0, True), result
