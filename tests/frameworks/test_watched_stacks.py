"""`check-resume` watches each stack, changes no result, and names what a planted fault loses."""

import os
import sys
from pathlib import Path

import pytest

from watched_jobs import assert_found, assert_sound, check_job, torchrun

PYTHON, TORCHRUN = [sys.executable], torchrun(sys.executable)
# DeepSpeed builds one operation with ninja, which lies beside the interpreter.
WITH_NINJA = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def extended(*values):
    return pytest.param(*values, marks=pytest.mark.extended)


@pytest.mark.parametrize(
    "job",
    [
        "pytorch accumulates evaluates",
        "pytorch compile",
        "jax",
        extended("pytorch compile-step"),
        extended("trainers accelerate"),
        extended("trainers lightning"),
        extended("trainers transformers"),
    ],
)
def test_a_sound_job(tmp_path, job):
    assert_sound(tmp_path, PYTHON, job, USE_TF="0")


@pytest.mark.parametrize("backend", ["jax", extended("tensorflow"), extended("torch")])
def test_keras_3(tmp_path, backend):
    assert_sound(tmp_path, PYTHON, "keras", KERAS_BACKEND=backend)


@pytest.mark.extended
@pytest.mark.parametrize("backend", ["jax", "tensorflow", "torch"])
def test_keras_3_with_faults(tmp_path, backend):
    job, words = (
        "keras forgets-slots dropout",
        "dense slot 'model.optimizer': saved, but not loaded",
    )
    result = assert_found(tmp_path, PYTHON, job, words, KERAS_BACKEND=backend)
    # On PyTorch, a Dropout with no seed draws from the global generator.
    cause = "PyTorch's global" if backend == "torch" else "keras-random-state-is-not-saved"
    assert cause in result.stdout


@pytest.mark.parametrize(
    ("job", "flags"),
    [
        ("pytorch ddp", "--resume-ranks 3"),
        extended("trainers fsdp", "--resume-ranks 3"),
        extended("trainers deepspeed", ""),
        extended("trainers deepspeed zero-3", ""),
    ],
)
def test_a_sound_job_on_two_ranks(tmp_path, job, flags):
    assert_sound(tmp_path, TORCHRUN, job, f"--ranks 2 {flags}", **WITH_NINJA)


@pytest.mark.parametrize("habits", ["unseeded noisy", extended("in-a-thread"), extended("exports")])
def test_no_false_alarm(tmp_path, habits):
    result = check_job(tmp_path, PYTHON, f"pytorch {habits}")
    assert result.status == 0, result


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ("pytorch forgets-slots", "dense slot 'dense': saved, but not loaded"),
        ("pytorch forgets-rows noisy", "2 of 50 rows (such as 7, 8) differ"),
        ("pytorch unsaved-average unseeded", "weight 'average': never saved"),
        ("pytorch replaces-model", "The model that is saved no longer trains"),
        ("pytorch steps-late", "last_epoch was 3, and is 2"),
        extended("pytorch skips", "The resumed job skips batches"),
        extended("pytorch unsaved-warm-up", "`warm_up` was 3 and is 0"),
        extended("pytorch compile-step forgets-slots", "saved, but not loaded"),
        extended("trainers accelerate unsaved-scheduler", "'scheduler': never saved"),
        extended("trainers lightning in-mid-epoch", "lightning-mid-epoch-resume-repeats-batches"),
        extended("jax forgets-key", "state 'key': saved, but not loaded"),
    ],
)
def test_a_fault(tmp_path, job, words):
    assert_found(tmp_path, PYTHON, job, words)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("job", "words"),
    [
        ("pytorch ddp rng-of-rank-0", "Generator, on rank 1"),
        ("trainers deepspeed forgets-slots", "optimizer's state"),
    ],
)
def test_a_fault_on_two_ranks(tmp_path, job, words):
    assert_found(tmp_path, TORCHRUN, job, words, "--ranks 2", **WITH_NINJA)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("habit", "status", "words"),
    [("", 0, "DDP adds up gradients in another order"), ("unsaved-warm-up", 1, "`warm_up` was 3")],
)
def test_the_rounding_of_ddp_is_no_loss_and_hides_none(tmp_path, habit, status, words):
    result = check_job(tmp_path, TORCHRUN, f"pytorch ddp {habit}", "--ranks 3")
    assert (result.status, words in result.stdout) == (status, True), result


@pytest.mark.extended
def test_state_that_is_lost_only_on_more_ranks(tmp_path):
    job, flags = "pytorch ddp forgets-slots-on-3", "--ranks 2 --resume-ranks 3"
    assert_found(tmp_path, TORCHRUN, job, "optimizer's state did not come back on 3 ranks", flags)
