"""The observer's hooks use private names, so each is tried on every pinned release."""

import pytest

from shardproof._core.registry import all_environments
from shardproof._processes.environments import interpreter
from watched_jobs import assert_found, assert_sound, torchrun

KERAS_2 = ("tf-2.22", "tf-2.15", "tfra-0.8", "tfra-0.7", "tfra-0.6")
EXTENDED = pytest.mark.extended


def python_of(name):
    return interpreter(all_environments()[name])


def on(name, *values, is_quick=False):
    return pytest.param(name, *values, marks=() if is_quick else EXTENDED)


@pytest.mark.parametrize(
    ("name", "job"),
    [
        *(on(name, "keras keras-2 backup", is_quick=name == "tf-2.15") for name in KERAS_2),
        on("tf-2.22", "keras keras-2 legacy eager backup"),
        on("tf-2.22", "tensorflow", is_quick=True),
        on("tf-2.22", "tensorflow eager"),
        on("tf-2.15", "tensorflow"),
        on("keras-3.16", "keras"),
        on("torch-2.13", "pytorch"),
    ],
)
def test_a_sound_job(tmp_path, name, job):
    assert_sound(tmp_path, [python_of(name)], job)


@pytest.mark.parametrize(
    ("name", "job", "words"),
    [
        on("tf-2.22", "keras keras-2 dropout", "tf-keras-dropout-state-is-not-saved"),
        on("tf-2.22", "keras keras-2 legacy", "tf-keras-archive-drops-legacy-optimizer"),
        on("tf-2.22", "keras keras-2 shuffles backup", "the batch of step 1 again"),
        on("tf-2.22", "tensorflow eager unsaved-slots", "'optimizer': never saved", is_quick=True),
    ],
)
def test_a_fault(tmp_path, name, job, words):
    assert_found(tmp_path, [python_of(name)], job, words)


@pytest.mark.parametrize("name", [on("tfra-0.8"), on("tfra-0.7")])
def test_tfra_on_horovod(tmp_path, name):
    launcher = ["mpirun", "-n", "{ranks}", python_of(name)]
    assert_sound(tmp_path, launcher, "tensorflow tfra", "--ranks 2 --resume-ranks 3")


@pytest.mark.parametrize("name", [on("tfra-0.8", is_quick=True)])
def test_tfra_loses_the_rows_of_one_rank(tmp_path, name):
    launcher, job = (
        ["mpirun", "-n", "{ranks}", python_of(name)],
        "tensorflow tfra eager forgets-rows",
    )
    words = (
        "saved, but not loaded. Sequential, on rank 1: 14 of 14 rows (such as 1, 3, 5) are missing"
    )
    assert_found(tmp_path, launcher, job, words, "--ranks 2")


@pytest.mark.parametrize(
    ("name", "habit"), [on("torchrec-1.8", ""), on("torchrec-1.8", "table-wise")]
)
def test_torchrec(tmp_path, name, habit):
    assert_sound(
        tmp_path, torchrun(python_of(name)), f"torchrec {habit}", "--ranks 2 --resume-ranks 3"
    )


@pytest.mark.parametrize("name", [on("torchrec-1.8", is_quick=True)])
def test_torchrec_loses_its_fused_slots(tmp_path, name):
    words = "slot 'momentum1' of table 'embedding_bags.item.weight': never saved"
    assert_found(tmp_path, torchrun(python_of(name)), "torchrec unsaved-slots", words, "--ranks 2")
