"""The ledger's scripts for the libraries around PyTorch show their bugs."""

import sys

import pytest

from reproductions.standalone import shows_its_bug


@pytest.mark.extended
@pytest.mark.parametrize("flags", [[], ["--workaround"]], ids=["as it is", "workaround"])
@pytest.mark.parametrize(
    "name",
    [
        "accelerate-mid-epoch-resume-reshuffles",
        "lightning-mid-epoch-resume-repeats-batches",
        "torchsnapshot-odd-bfloat16-cannot-save",
        "transformers-cpu-ranks-cannot-resume",
        "transformers-dead-rank-loses-random-state",
        "transformers-unfinished-save-stops-resume",
    ],
)
def test_only_the_workaround_avoids_the_bug(tmp_path, name, flags):
    assert shows_its_bug(tmp_path, [sys.executable], name, *flags) == (not flags)
