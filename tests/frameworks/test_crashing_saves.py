"""`check-resume --kill` on real frameworks: native writers, planted faults and safe examples."""

import shlex
import sys
from pathlib import Path

import pytest

from crash_records import RecordedCommand, contents_of
from support import Shell
from watched_jobs import torchrun

ROOT = Path(__file__).parents[2]
EXAMPLES, JOB = ROOT / "examples" / "resume", ROOT / "tests" / "jobs" / "saving_job.py"
EXTENDED = pytest.mark.extended
WRITERS = {
    "PyTorch": "import torch; torch.save({'a': torch.ones(9000)}, 'a.pt')",
    "safetensors": (
        "import safetensors.numpy as s\nfor name in 'aab': s.save_file({'a': np.ones(9)}, name)"
    ),
    "h5py": "import h5py\nfor x in 'wa':\n with h5py.File('a.h5', x) as f: f[x] = np.ones(900)",
    "TensorStore": (
        "import tensorstore as ts; spec = {'driver': 'zarr', 'kvstore': f'file://{sys.argv[1]}/a'}\n"
        "ts.open(spec, create=True, dtype='float64', shape=[9]).result().write(np.ones(9)).result()"
    ),
    "TensorFlow": "import tensorflow as tf; tf.train.Checkpoint(a=tf.Variable([1.0])).save('./a')",
    "a mapped array": "a = np.lib.format.open_memmap('a', 'w+', shape=(900,)); a[:] = 1; a.flush()",
}


def check(folder, flags, *words):
    shell = Shell(
        folder,
        GLOO_SOCKET_IFNAME="lo",
        OMP_NUM_THREADS="1",
        USE_TF="0",
        ACCELERATE_TORCH_DEVICE="cpu",
    )
    result = shell.run(
        "check-resume", "--seed=0", "--scratch", folder, *flags.split(), "--", *words
    )
    return result, {each["id"]: each for each in result.report["findings"]}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_native_writer_is_recorded_and_cut_short(tmp_path, writer):
    source = f"import os, sys, numpy as np; os.chdir(sys.argv[1])\n{WRITERS[writer]}"
    recorded = RecordedCommand(tmp_path, sys.executable, "-c", source, "{dir}")
    states, whole = recorded.after_a_kill(), contents_of(recorded.run.folder)
    assert states[-1] == whole
    assert any(x and x not in whole.values() for each in states for x in each.values())


def test_a_state_that_fails_can_be_rebuilt(tmp_path):
    result, findings = check(
        tmp_path, "--kill", sys.executable, JOB, "{dir}", "{steps}", "in-place"
    )
    assert (result.status, "forked after its imports" in result.stderr) == (1, True), result
    words = shlex.split(findings["save-not-atomic"]["exhibits"]["rebuild"])
    assert Shell(tmp_path).run(*words[1:]).status == 0
    assert (tmp_path / words[-1] / "done-0000" / "0.pt").read_bytes() == b""


@pytest.mark.parametrize(
    ("habits", "finding"),
    [
        ("async", None),
        pytest.param("unrepeatable", None, marks=EXTENDED),
        pytest.param("deletes-first", "save-loses-work", marks=EXTENDED),
        pytest.param("no-sync", "save-not-durable", marks=EXTENDED),
        pytest.param("async no-copy", "async-save-not-copied", marks=EXTENDED),
        pytest.param("saves-in-handler unrepeatable", "preemption-breaks-save", marks=EXTENDED),
    ],
)
def test_pytorch(tmp_path, habits, finding):
    words = [sys.executable, JOB, "{dir}", "{steps}", *habits.split()]
    result, findings = check(tmp_path, "--power-cut --kills 60", *words)
    assert (result.status, finding in findings) == (bool(finding), bool(finding)), result


@EXTENDED
@pytest.mark.parametrize(("habit", "status"), [("safe", 0), ("no-barrier", 1)])
def test_pytorch_on_two_ranks(tmp_path, habit, status):
    words = [*torchrun(sys.executable), JOB, "{dir}", "{steps}", habit]
    result, _ = check(tmp_path, "--kills 60 --ranks 2", *words)
    assert (result.status, "in save 1, with rank 1 last" in result.stdout) == (
        status,
        bool(status),
    ), result


@EXTENDED
def test_the_trainer_on_two_ranks_has_both_known_faults(tmp_path):
    words = [*torchrun(sys.executable), EXAMPLES / "hf_trainer.py", "{dir}", "{steps}"]
    result, findings = check(tmp_path, "--kill --ranks 2 --steps 8", *words)
    assert set(findings) == {"save-not-atomic", "save-mixes-states"}, result
    assert "until the creation of checkpoint-4/rng_state_1.pth" in result.stdout
    assert "except in PyTorch's global generator on rank 1" in result.stdout


@EXTENDED
@pytest.mark.parametrize("name", ["safe_torch_dcp.py", "safe_hf_trainer.py"])
def test_a_safe_example(tmp_path, name):
    words = [*torchrun(sys.executable), EXAMPLES / name, "{dir}", "{steps}"]
    result, _ = check(tmp_path, "--power-cut --kills 60 --ranks 2", *words)
    assert (result.status, "a power cut can leave in saves 1, 2 and 3" in result.stdout) == (
        0,
        True,
    ), result
