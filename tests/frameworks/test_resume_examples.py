"""`check-resume` on the scripts in examples/resume, as they are and with planted faults."""

import sys
from pathlib import Path

import pytest

from support import Shell
from watched_jobs import torchrun

EXAMPLES = Path(__file__).parents[2] / "examples" / "resume"
# It starts in a third of the time.
ONE_RANK = [
    "env",
    "RANK=0",
    "WORLD_SIZE=1",
    "MASTER_ADDR=127.0.0.1",
    "MASTER_PORT=0",
    sys.executable,
]
TORCHRUN = torchrun(sys.executable)
EXTENDED = pytest.mark.extended
# Each is what to replace in torch_dcp.py and with what, further flags, and the words to expect.
FAULTS = {
    "optimizer": (
        "dcp.load(loaded, checkpoint_id=saved[-1])",
        'fresh = loaded.pop("optimizer"); dcp.load(loaded, checkpoint_id=saved[-1]); '
        'loaded["optimizer"] = fresh',
        "",
        "optimizer's state",
    ),
    "scheduler": (
        'scheduler.load_state_dict(loaded["scheduler"])',
        "pass",
        "",
        "scheduler's state",
    ),
    "data": ('position = loaded["position"]', "pass", "", "The resumed job repeats batches"),
    "random": (
        'torch.set_rng_state(loaded["rng"])',
        "pass",
        "",
        "random state did not come back",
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
    "not-atomic": ('"unfinished.tmp"', '"ckpt-1"', "--kill --seed 1", "cannot start after a kill"),
}
# Its steps take uneven times, so TensorFlow tunes the buffer to another size in each run.
PREFETCHING_JOB = """
import sys, time, tensorflow as tf
folder, steps = sys.argv[1], int(sys.argv[2])
weights, step = tf.Variable(tf.ones([4])), tf.Variable(0)
slow = tf.data.Dataset.range(10**9).filter(lambda number: number % 300 == 0)
batches = iter(slow.batch(4).prefetch(tf.data.AUTOTUNE))
everything = tf.train.Checkpoint(weights=weights, step=step, batches=batches)
all_but_the_batches = tf.train.Checkpoint(weights=weights, step=step)
manager = tf.train.CheckpointManager(everything, folder, 1)
RESTORED.restore(manager.latest_checkpoint).expect_partial()
while step < steps:
    weights.assign(weights * 0.9 + tf.cast(next(batches), tf.float32))
    step.assign_add(1)
    if step % 4 == 0:
        time.sleep(0.15)
        manager.save(checkpoint_number=step)
"""


def check(folder, source, launcher, *flags):
    (folder / "train.py").write_text(source)
    shell = Shell(folder, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1", USE_TF="0")
    return shell.run(
        "check-resume",
        "--steps",
        8,
        "--scratch",
        folder,
        *flags,
        "--",
        *launcher,
        "train.py",
        "{dir}",
        "{steps}",
    )


def test_pytorch_on_one_rank(tmp_path):
    result = check(tmp_path, (EXAMPLES / "torch_dcp.py").read_text(), ONE_RANK)
    assert (result.status, "HOLDS" in result.stdout) == (0, True), result


@EXTENDED
@pytest.mark.parametrize("flags", ["--kills 12 --seed 1", "--resume-ranks 3"])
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
    assert flags or result.report["cases"] <= 4


@EXTENDED
@pytest.mark.parametrize(("restored", "status"), [("everything", 0), ("all_but_the_batches", 1)])
def test_a_tensorflow_iterator_is_judged_by_what_it_trains(tmp_path, restored, status):
    source = PREFETCHING_JOB.replace("RESTORED", restored)
    result = check(tmp_path, source, [sys.executable], "--steps", 24)
    assert result.status == status, result
    assert "Not compared: the state of a tf.data iterator" in result.stdout


@EXTENDED
def test_the_trainer(tmp_path):
    result = check(tmp_path, (EXAMPLES / "hf_trainer.py").read_text(), [sys.executable])
    assert (result.status, "resumed after step 2 and step 4" in result.stdout) == (0, True), result
